//! The words for each notice and state, shared by the log, the status, the metrics and Events.

use super::log::Level::{self, Debug, Error, Info, Warning};
use crate::balancer::{
    BackendNotice, BackendSnapshot, BackendState, FetchFailure, Reason, Remedy, ServiceNotice, UploadFailure,
};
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
        BackendNotice::Probe { result: Ok(()), took } => say!(Debug, "passed its check in {took:.1?}"),
        BackendNotice::Probe { result: Err(why), .. } => say!(Debug, "did not pass its check: {why}"),
        BackendNotice::Unhealthy(why) => {
            say!(Warning, "fails its health check: {why}; check its tor and its application")
        }
        BackendNotice::Healthy => say!(Info, "passes its health check again"),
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
        ServiceNotice::Published { period, reason, confirmed, hsdirs, points, backends, descriptors } => {
            let distinct = if *descriptors > 1 {
                format!(", distinct descriptors: {descriptors}")
            } else {
                String::new()
            };
            let why = match reason {
                Reason::Lost => ", since one had lost it",
                Reason::Overwritten => {
                    ", since another publisher of this address has other backends, points or clients"
                }
                _ => "",
            };
            say!(
                Info,
                "published for period {period} on {confirmed} of {hsdirs} HSDirs (backends: {backends}, points: {points}{distinct}){why}"
            )
        }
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
        ServiceNotice::AllUnhealthy => say!(
            Error,
            "every backend fails its health check, so they all stay listed; check the backends, and the check itself"
        ),
        ServiceNotice::AllDrained => say!(
            Warning,
            "every backend is drained, so nothing is published; HSDirs keep the last descriptor for up to three hours"
        ),
        ServiceNotice::TakingTurns { listed, usable } => say!(
            Warning,
            "only {listed} of {usable} backends can be listed at once, so they take turns of ten minutes: each of \
             six descriptors holds at most 20 points (or max-intro-points), each on a different relay"
        ),
        ServiceNotice::Uneven { backend, share, target, remedy } => {
            let [share, target] = [share, target].map(|thousandths| f64::from(*thousandths) / 10.0);
            let cure = match remedy {
                Remedy::MorePoints => {
                    "give it more introduction points, with HiddenServiceNumIntroductionPoints"
                }
                Remedy::CloserWeights => {
                    "the descriptors have too few places for these weights, so bring them closer"
                }
            };
            say!(
                Warning,
                "backend {backend} gets {share}% of new visitors where its weight asks for {target}%; {cure}"
            )
        }
        ServiceNotice::NoClients => {
            say!(
                Error,
                "has no authorized clients, so nobody can read its descriptor; put a .auth file in the folder"
            )
        }
        ServiceNotice::PublicBackends => say!(
            Warning,
            "is restricted, but anyone who learns a backend's own address can still visit that; restrict the \
             backends too, and give each a `client-key`"
        ),
        ServiceNotice::DelegationEnding { days, at } => {
            let within = if *days == 1 { "a day".to_owned() } else { format!("{days} days") };
            say!(Warning, "its delegation runs out within {within}, at {at} UTC; {DELEGATE}")
        }
        ServiceNotice::DelegationOver { at } => {
            say!(Error, "its delegation ran out at {at} UTC, so nothing is published; {DELEGATE}")
        }
        ServiceNotice::DelegationForOtherPeriods { file, network } => say!(
            Error,
            "its delegation is for periods of {file} minutes, and this network's last {network}, so nothing is \
             published; {DELEGATE} and --period-minutes {network}"
        ),
        ServiceNotice::DelegationLacks { period } => say!(
            Error,
            "its delegation has no key for the current period, {period}; check the clock where it was made, and {DELEGATE}"
        ),
        ServiceNotice::TooLarge { limit } => {
            say!(Error, "cannot publish: no descriptor fits the consensus's limit of {limit} bytes")
        }
    }
}

pub fn upload_cure(failure: UploadFailure) -> &'static str {
    match failure {
        UploadFailure::Rejected => {
            "it refuses them; check the clock, and that no plain tor still publishes this address"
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
        FetchFailure::Invalid(error) if error.is_about_access() => {
            "make a pair with `onionbraid client-key`, and give the backend the .auth file"
        }
        FetchFailure::Invalid(_) | FetchFailure::Garbled => "check the clock here and on the backend",
        FetchFailure::Refused | FetchFailure::Unanswered => "check that tor can reach the network",
    }
}

/// What a backend's new weight amounts to.
pub fn weight_words(weight: u32) -> String {
    if weight == 0 { "is drained".to_owned() } else { format!("has weight {weight}") }
}

/// Why a backend is not simply up and listed.
pub fn reason(backend: &BackendSnapshot) -> Option<String> {
    let health = backend.health.clone().unwrap_or_default();
    Some(match (backend.state, &backend.failure, health.last) {
        (BackendState::Pending, ..) => "not fetched yet".to_owned(),
        (BackendState::Stale, ..) => "its descriptor is not being renewed".to_owned(),
        (BackendState::Missing, None, _) => "no usable introduction point".to_owned(),
        (BackendState::Missing, Some(failure), _) => failure.to_string(),
        (BackendState::Unhealthy, _, Some(Err(why))) => format!("health check: {why}"),
        (BackendState::Unhealthy, ..) => {
            "health check: passing again, but not yet for long enough".to_owned()
        }
        (BackendState::Up, Some(failure), _) => format!("last fetch: {failure}"),
        _ if health.is_blind => "it cannot be checked; see the log".to_owned(),
        (BackendState::Up, _, Some(Err(why))) => format!("last check: {why}"),
        _ if backend.weight > 0 && backend.allotment.points == 0 => "not listed now".to_owned(),
        _ => return None,
    })
}

pub const STATE_NAMES: [&str; 6] = ["pending", "up", "missing", "stale", "unhealthy", "draining"];

pub fn state_name(backend: &BackendSnapshot) -> &'static str {
    let [pending, up, missing, stale, unhealthy, draining] = STATE_NAMES;
    match backend.state {
        _ if backend.weight == 0 => draining,
        BackendState::Pending => pending,
        BackendState::Up => up,
        BackendState::Missing => missing,
        BackendState::Stale => stale,
        BackendState::Unhealthy => unhealthy,
    }
}

const DELEGATE: &str = "make a new one with `onionbraid delegate`";
