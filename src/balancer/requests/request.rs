//! One fetch or upload, and the least time that each kind gets.

use std::sync::Arc;
use std::time::Duration;

use crate::balancer::plan::DescriptorContent;
use crate::balancer::protocol::UploadPurpose;
use crate::crypto::{BlindedId, OnionAddress, RelayId, TimePeriod};
use crate::descriptor::Audience;
use crate::time::{Jitter, Moment, Now};

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(45);
/// Any other HSDir will do as well for the `ob_config` check, so it does not wait for a slow one.
const OB_CONFIG_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Open<T> {
    pub request: T,
    pub sent: Moment,
    pub(super) deadline: Moment,
    pub(super) serial: u64,
}

#[derive(Clone, Copy)]
pub struct Fetch {
    pub purpose: FetchPurpose,
    pub address: OnionAddress,
    /// The key that tor will ask for, if its consensus is in the same period as ours.
    pub blinded: BlindedId,
    pub hsdir: RelayId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchPurpose {
    /// To find a backend's introduction points.
    Backend,
    /// To learn what was published before this daemon took the service on.
    Inherited,
    /// To see what an HSDir holds that has rejected our upload.
    AfterRejection,
    /// To see that an HSDir still serves what it confirmed.
    Audit,
    /// To show the operator what one HSDir holds.
    Survey,
    /// To put a descriptor with one backend's points into tor's cache.
    ObConfig,
}

impl Fetch {
    pub(super) fn least_timeout(&self) -> Duration {
        match self.purpose {
            FetchPurpose::Backend | FetchPurpose::Inherited => Duration::from_secs(40),
            FetchPurpose::Survey => Duration::from_secs(30),
            FetchPurpose::AfterRejection | FetchPurpose::Audit => Duration::from_secs(20),
            FetchPurpose::ObConfig => OB_CONFIG_TIMEOUT,
        }
    }
}

/// One HSDir's part of an `HSPOST` command.
pub struct UploadToHsDir {
    pub attempt: Arc<UploadAttempt>,
    pub purpose: UploadPurpose,
    pub hsdir: RelayId,
}

impl UploadToHsDir {
    pub(super) fn least_timeout(&self) -> Duration {
        match self.purpose {
            UploadPurpose::Publication => UPLOAD_TIMEOUT,
            UploadPurpose::ObConfig => OB_CONFIG_TIMEOUT,
        }
    }
}

/// What was in a descriptor that we have sent.
pub(in crate::balancer) struct SentDescriptor {
    pub content: Arc<DescriptorContent>,
    pub audience: Audience,
    pub revision: u64,
    pub sent: Now,
}

/// One `HSPOST` command, for as long as any of its HSDirs has yet to answer.
pub(in crate::balancer) struct UploadAttempt {
    pub tag: OnionAddress,
    pub service: OnionAddress,
    pub period: TimePeriod,
    pub descriptor: Arc<SentDescriptor>,
    pub hsdirs_named: usize,
    /// The same for all of its HSDirs, so that those which fail together share one command again.
    pub retry_jitter: Jitter,
}
