//! What is kept of an upload that has been sent.

use std::sync::Arc;

use super::plan::DescriptorContent;
use crate::crypto::{OnionAddress, TimePeriod};
use crate::descriptor::Audience;
use crate::time::{Jitter, Now};

/// What was in a descriptor that we have sent.
pub(super) struct SentDescriptor {
    pub content: Arc<DescriptorContent>,
    pub audience: Audience,
    pub revision: u64,
    pub sent: Now,
}

/// One `HSPOST` command, for as long as any of its HSDirs has yet to answer.
pub(super) struct UploadAttempt {
    pub tag: OnionAddress,
    pub service: OnionAddress,
    pub period: TimePeriod,
    pub descriptor: Arc<SentDescriptor>,
    pub hsdirs_named: usize,
    /// The same for all of its HSDirs, so that those which fail together share one command again.
    pub retry_jitter: Jitter,
}
