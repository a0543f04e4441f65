//! The words and the level of each notice, for the log and for Events.

use super::log::Level::{self, Debug, Error, Info, Warning};
use crate::balancer::{BackendNotice, FetchFailure, Reason, ServiceNotice, UploadFailure};
use crate::descriptor::DescriptorError;
use crate::time::Roughly;

macro_rules! say {
    ($level:expr, $($words:tt)*) => {
        ($level, format!($($words)*))
    };
}

pub fn backend_words(notice: &BackendNotice) -> (Level, String) {
    match notice {
        BackendNotice::Fetch { hsdir, result: Ok(()), took } => {
            say!(Debug, "fetched from {hsdir} in {took:.1?}")
        }
        BackendNotice::Fetch { hsdir, result: Err(why), .. } => say!(Debug, "fetch from {hsdir}: {why}"),
        BackendNotice::Found { points } => say!(Info, "up, with {points} introduction points"),
        BackendNotice::BadDescriptor { hsdir, failure } => {
            say!(Warning, "skipped the answer of HSDir {hsdir}: {failure}")
        }
        BackendNotice::Missing { failure, keeps_earlier } => {
            let meanwhile = if *keeps_earlier { ", so its last known points stay listed" } else { "" };
            say!(Warning, "{failure}{meanwhile}; {}", fetch_cure(failure))
        }
        BackendNotice::NoPoints => {
            say!(Warning, "its descriptor has no usable introduction point; look in its tor's log")
        }
        BackendNotice::Stale { unrenewed } => say!(
            Warning,
            "taken for dead, as its descriptor has not been renewed for {}; check that its tor is running",
            Roughly(*unrenewed)
        ),
        BackendNotice::WantsPow => say!(
            Warning,
            "its proof-of-work parameters (pow-params) are not forwarded: clients would solve for the frontend's \
             key, the backend would check against its own, and every such visitor would be dropped"
        ),
    }
}

pub fn service_words(notice: &ServiceNotice) -> (Level, String) {
    match notice {
        ServiceNotice::Upload { hsdir, result: Ok(()), took } => {
            say!(Debug, "{hsdir} confirmed in {took:.1?}")
        }
        ServiceNotice::Upload { hsdir, result: Err(why), .. } => say!(Debug, "upload to {hsdir}: {why:?}"),
        ServiceNotice::Published { period, reason: Reason::Renewal, confirmed, hsdirs, .. } => {
            say!(Debug, "renewed for period {period} on {confirmed} of {hsdirs} HSDirs")
        }
        ServiceNotice::Published { period, confirmed, hsdirs, points, backends, .. } => say!(
            Info,
            "published for period {period} on {confirmed} of {hsdirs} HSDirs (backends: {backends}, points: {points})"
        ),
        ServiceNotice::UploadsFailing { period, hsdir, failure } => say!(
            Warning,
            "uploads for period {period} to HSDir {hsdir} keep failing and are retried: {}",
            upload_cure(*failure)
        ),
        ServiceNotice::NoBackends => {
            say!(Warning, "has no backends, so nothing is published; waiting for some")
        }
        ServiceNotice::NothingToList => {
            say!(Error, "no backend has a usable descriptor, so nothing is published; waiting for one")
        }
        ServiceNotice::AllStale => {
            say!(Error, "every backend looks dead, so their last known points stay listed; check their tors")
        }
        ServiceNotice::LeftOut { listed, usable } => say!(
            Warning,
            "only {listed} of {usable} backends are listed: a descriptor holds at most 20 points (or \
             max-intro-points), each on a different relay"
        ),
        ServiceNotice::TooLarge { limit } => {
            say!(Error, "cannot publish: no descriptor fits the consensus's limit of {limit} bytes")
        }
    }
}

pub fn upload_cure(failure: UploadFailure) -> &'static str {
    match failure {
        UploadFailure::Rejected => {
            "it refuses them; check that nothing else publishes this address, and the clock"
        }
        UploadFailure::UnknownRelay => "tor does not know that relay, which a new consensus should mend",
        UploadFailure::Failed => "tor or the HSDir reports an error; look in tor's log",
        UploadFailure::Unanswered => "no answer, which is harmless while other HSDirs confirm",
    }
}

pub fn fetch_cure(failure: &FetchFailure) -> &'static str {
    match failure {
        FetchFailure::NotFound | FetchFailure::Outdated => {
            "check that the backend's tor is running and that the address is right"
        }
        FetchFailure::Invalid(DescriptorError::Restricted) => "turn off client authorization on the backend",
        FetchFailure::Invalid(_) | FetchFailure::Garbled => "check the clock here and on the backend",
        FetchFailure::Refused | FetchFailure::Unanswered => "check that tor can reach the network",
    }
}
