//! The words for each event, condition and state, shared by the log, the status, the metrics and Kubernetes Events.

use super::conditions::DaemonCondition;
use super::obstacles::obstacle_words;
use super::reachability::reachability_words;
use crate::balancer::{
    BackendEvent, BackendSnapshot, BackendState, Backlog, DescriptorState, FetchFailure, ObConfigObstacle,
    ObConfigState, ProbeFailure, Remedy, Secrecy, ServiceCondition, ServiceEvent, UploadFailure,
    UploadReason,
};
use crate::config::{ConfigError, JoinState, Standing, Tier};
use crate::crypto::OnionAddress;
use crate::time::Roughly;

const DELEGATE: &str = "make a new one with `onionbraid delegate`";

pub fn backend_event_words(event: &BackendEvent) -> String {
    match event {
        BackendEvent::Fetch { hsdir, result: Ok(()), took } => format!("fetched from {hsdir} in {took:.1?}"),
        BackendEvent::Fetch { hsdir, result: Err(why), .. } => format!("fetch from {hsdir}: {why}"),
        BackendEvent::Found { points } => format!("has a descriptor with {points} introduction points"),
        BackendEvent::BadDescriptor { hsdir, failure } => {
            format!("skipped the answer of HSDir {hsdir}: {failure}")
        }
        BackendEvent::Missing { failure, keeps_earlier } => {
            let meanwhile = if *keeps_earlier { ", so its last known points stay listed" } else { "" };
            format!("{failure}{meanwhile}; {}", fetch_cure(failure))
        }
        BackendEvent::NoPoints => {
            "its descriptor has no usable introduction point; look in its tor's log".to_owned()
        }
        BackendEvent::Stale { unrenewed } => format!(
            "taken for dead, as its descriptor has not been renewed for {}; check that its tor is running",
            Roughly(*unrenewed)
        ),
        BackendEvent::GoneFromHsDirs => {
            "taken for dead unless it passes a check through tor, as the HSDirs no longer have its descriptor; \
             check that its tor is running"
                .to_owned()
        }
        BackendEvent::Probe { result: Ok(()), took } => format!("passed its check in {took:.1?}"),
        BackendEvent::Probe { result: Err(ProbeFailure::NotMade(obstacle)), .. } => {
            format!("could not be checked: {}", obstacle_words(*obstacle))
        }
        BackendEvent::Probe { result: Err(why), .. } => format!("did not pass its check: {why}"),
        BackendEvent::Unhealthy(why) => {
            format!("fails its health check: {why}; check its tor and its application")
        }
        BackendEvent::Healthy => "passes its probes again".to_owned(),
        BackendEvent::ObConfigPassed { frontend } => format!("answers visitors of {frontend}"),
        BackendEvent::ObConfigFailed { frontend } => wrong_ob_config_words(*frontend),
        BackendEvent::WantsPow => {
            "its proof-of-work parameters (pow-params) are not forwarded: clients would solve for the frontend's \
             key, the backend would check against its own, and every such visitor would be dropped"
                .to_owned()
        }
    }
}

pub fn wrong_ob_config_words(frontend: OnionAddress) -> String {
    format!(
        "answers at its own address, but not under the service's; put `MasterOnionAddress {frontend}` in the \
         ob_config in its HiddenServiceDir, set `HiddenServiceOnionbalanceInstance 1`, and restart its tor"
    )
}

pub fn ob_config_obstacle_words(obstacle: ObConfigObstacle) -> String {
    let cure = match obstacle {
        ObConfigObstacle::NoSpareHsDir => "a test network needs nine HSDirs or more for it",
        ObConfigObstacle::NoSigningKey => DELEGATE,
        ObConfigObstacle::HsDirs => "check that tor can reach the network",
        ObConfigObstacle::ForeignClientKey => {
            "visit the service through another tor, and take the key out of this one"
        }
        ObConfigObstacle::ClientKeyRefused => {
            "if a filter guards the control port, let the ONION_CLIENT_AUTH commands pass"
        }
        ObConfigObstacle::SharedTor => {
            "use --spawn-tor, or give tor only Unix sockets without `WorldWritable`"
        }
        ObConfigObstacle::OtherFetches => "give onionbraid a tor of its own",
        ObConfigObstacle::NoSocks => "give tor a SocksPort that takes onion traffic from this process",
        ObConfigObstacle::UnreliableBackend => "look in its tor's log",
    };
    format!("ob_config cannot be checked: {obstacle}; {cure}")
}

pub fn service_event_words(event: &ServiceEvent) -> String {
    match event {
        ServiceEvent::Upload { hsdir, result: Ok(()), took } => format!("{hsdir} confirmed in {took:.1?}"),
        ServiceEvent::Upload { hsdir, result: Err(why), .. } => format!("upload to {hsdir}: {why:?}"),
        ServiceEvent::Published { period, reason: UploadReason::Renewal, confirmed, hsdirs, .. } => {
            format!("renewed for period {period} on {confirmed} of {hsdirs} HSDirs")
        }
        ServiceEvent::Published { period, reason, confirmed, hsdirs, points, backends, descriptors } => {
            let mut counts = format!("backends: {backends}, points: {points}");
            if *descriptors > 1 {
                counts += &format!(", distinct descriptors: {descriptors}");
            }
            let why = match reason {
                UploadReason::Lost => ", since one had lost it",
                UploadReason::Overwritten => {
                    ", since another publisher of this address has other backends, points or clients"
                }
                _ => "",
            };
            format!("published for period {period} on {confirmed} of {hsdirs} HSDirs ({counts}){why}")
        }
        ServiceEvent::UploadsFailing { period, hsdir, failure } => format!(
            "uploads for period {period} to HSDir {hsdir} keep failing and are retried: {}",
            upload_cure(*failure)
        ),
        ServiceEvent::ConditionBegan(condition) => condition_words(condition),
        ServiceEvent::Reachability(answer) => reachability_words(*answer),
        ServiceEvent::Privacy { is_private } => {
            format!(
                "backends that join are told that it is {}",
                if *is_private { "private" } else { "public" }
            )
        }
        ServiceEvent::Standing { backend, standing } => match standing {
            Standing::Pending => format!("backend {backend} has nothing confirmed"),
            Standing::Accepted => format!("the HSDirs have confirmed that backend {backend} has joined"),
            Standing::Released => format!("the HSDirs no longer list backend {backend}, so it may stop"),
        },
    }
}

pub fn condition_words(condition: &ServiceCondition) -> String {
    match condition {
        ServiceCondition::Withdrawn => {
            "is withdrawn, so its descriptors list nothing; `onionbraid withdraw --undo` with its name or address \
             brings it back"
                .to_owned()
        }
        ServiceCondition::OnBackups => "no other backend can serve, so new visitors go to its backups".to_owned(),
        ServiceCondition::NoBackends => "has no backends, so nothing is published; waiting for some".to_owned(),
        ServiceCondition::BackendsStarting => "its backends are starting, so nothing is published yet".to_owned(),
        ServiceCondition::NothingToList => {
            "no backend has a usable descriptor, so nothing is published; waiting for one".to_owned()
        }
        ServiceCondition::WrongObConfig { backends } => format!(
            "ob_config is missing or wrong on {backends} of its backends; name this service there in a \
             MasterOnionAddress line, set `HiddenServiceOnionbalanceInstance 1`, and restart the backend's tor"
        ),
        ServiceCondition::ObConfigObstructed(obstacle) => ob_config_obstacle_words(*obstacle),
        ServiceCondition::AllStale => {
            "every backend looks dead, so their last known points stay listed; check their tors".to_owned()
        }
        ServiceCondition::AllUnhealthy => {
            "every backend fails its health check, or is unwell or lost, so they all stay listed; check the \
             backends, and the check itself"
                .to_owned()
        }
        ServiceCondition::ChecksImpossible(obstacle) => {
            format!("health checks cannot be made, so no verdict changes: {}", obstacle_words(*obstacle))
        }
        ServiceCondition::AllDrained => {
            "every backend is drained or leaving, so nothing is published; HSDirs keep the last descriptor for up to \
             three hours, and clients for up to 24"
                .to_owned()
        }
        ServiceCondition::TakingTurns { listed, usable } => format!(
            "only {listed} of {usable} backends can be listed at once, so they take turns of ten minutes: each of \
             six descriptors holds at most 20 points (or max-intro-points), each on a different relay"
        ),
        ServiceCondition::Uneven { backend, share, target, remedy } => {
            let share = f64::from(*share) / 10.0;
            let target = f64::from(*target) / 10.0;
            let cure = match remedy {
                Remedy::MorePoints => {
                    "give it more introduction points, with HiddenServiceNumIntroductionPoints"
                }
                Remedy::CloserWeights => {
                    "the descriptors have too few places for these weights, so bring them closer"
                }
            };
            format!("backend {backend} gets {share}% of new visitors where its weight asks for {target}%; {cure}")
        }
        ServiceCondition::NoClients => {
            "has no authorized clients, so nobody can read its descriptor; put a .auth file in the folder that \
             `authorized-clients` names, or write `public: true` if anyone may visit"
                .to_owned()
        }
        ServiceCondition::Closed(secrecy) => {
            let sign = match secrecy {
                Secrecy::HadClients => "it has been private".to_owned(),
                Secrecy::Published => "a descriptor of it was found restricted".to_owned(),
                Secrecy::StrayClient(file) => format!("{} lies beside its key", file.display()),
            };
            format!(
                "is closed to everyone, since {sign} and its settings name no clients; give it `authorized-clients`, \
                 or `public: true` to let anyone in"
            )
        }
        ServiceCondition::OverridesLost => {
            "stays withdrawn or drained as it was last published, although the overrides file does not say so; \
             restore or mount that file, or have `onionbraid undrain` or `withdraw --undo` write it again"
                .to_owned()
        }
        ServiceCondition::SharedBackend(backend) => {
            format!("{}; until then it is listed for neither", ConfigError::serves_both(*backend))
        }
        ServiceCondition::PublicBackends => {
            "is restricted, but anyone who learns a backend's own address can still visit that; restrict the \
             backends too, and give each a `client-key`"
                .to_owned()
        }
        ServiceCondition::DelegationEnding { days, at } => {
            let within = if *days == 1 { "a day".to_owned() } else { format!("{days} days") };
            format!("its delegation runs out within {within}, at {at} UTC; {DELEGATE}")
        }
        ServiceCondition::DelegationOver { at } => {
            format!("its delegation ran out at {at} UTC, so nothing is published; {DELEGATE}")
        }
        ServiceCondition::DelegationForOtherPeriods { file, network } => format!(
            "its delegation is for periods of {file} minutes, and this network's last {network}, so nothing is \
             published; {DELEGATE} and --period-minutes {network}"
        ),
        ServiceCondition::DelegationLacks { period } => format!(
            "its delegation has no key for the current period, {period}; check the clock where it was made, and \
             {DELEGATE}"
        ),
        ServiceCondition::TooLarge { limit } => {
            format!("cannot publish: no descriptor fits the consensus's limit of {limit} bytes")
        }
        ServiceCondition::NotReady => "clients cannot find a current descriptor".to_owned(),
        ServiceCondition::BackendsDown { down, active } => format!("{down} of {active} backends are not up"),
    }
}

/// What scripts and alert rules know a condition by.
pub fn condition_name(condition: &ServiceCondition) -> &'static str {
    match condition {
        ServiceCondition::NoBackends => "no_backends",
        ServiceCondition::AllDrained => "all_drained",
        ServiceCondition::BackendsStarting => "backends_starting",
        ServiceCondition::Withdrawn => "withdrawn",
        ServiceCondition::OnBackups => "on_backups",
        ServiceCondition::NothingToList => "nothing_to_list",
        ServiceCondition::TooLarge { .. } => "descriptor_too_large",
        ServiceCondition::AllUnhealthy => "all_unhealthy",
        ServiceCondition::WrongObConfig { .. } => "wrong_ob_config",
        ServiceCondition::ObConfigObstructed(_) => "ob_config_unchecked",
        ServiceCondition::AllStale => "all_stale",
        ServiceCondition::ChecksImpossible(_) => "checks_impossible",
        ServiceCondition::TakingTurns { .. } => "taking_turns",
        ServiceCondition::Uneven { .. } => "uneven_shares",
        ServiceCondition::NoClients => "no_clients",
        ServiceCondition::Closed(_) => "closed",
        ServiceCondition::OverridesLost => "overrides_lost",
        ServiceCondition::SharedBackend(_) => "shared_backends",
        ServiceCondition::PublicBackends => "public_backends",
        ServiceCondition::DelegationEnding { .. } => "delegation_ending",
        ServiceCondition::DelegationOver { .. }
        | ServiceCondition::DelegationForOtherPeriods { .. }
        | ServiceCondition::DelegationLacks { .. } => "delegation_unusable",
        ServiceCondition::NotReady => "not_ready",
        ServiceCondition::BackendsDown { .. } => "backends_down",
    }
}

pub fn daemon_condition_words(condition: &DaemonCondition) -> String {
    match condition {
        DaemonCondition::TorDisconnected => "tor is not connected, or has not bootstrapped".to_owned(),
        DaemonCondition::ConsensusUnusable => "tor's consensus is over a day away from the clock".to_owned(),
        DaemonCondition::SettingsUnusable(why) => format!("the last good settings stay in force: {why}"),
        DaemonCondition::CannotListen(why) => {
            format!("the HTTP port stays as it was, and every other setting applies: {why}")
        }
        DaemonCondition::CannotJoin(why) => why.clone(),
        DaemonCondition::NoServices => "there are no services".to_owned(),
        DaemonCondition::Backlog(backlog) => backlog_words(*backlog).to_owned(),
    }
}

pub fn backlog_words(backlog: Backlog) -> &'static str {
    match backlog {
        Backlog::Requests => {
            "tor cannot keep up, and fetches or uploads wait for too long; the urgent ones go first; if this lasts, \
             raise or remove `refresh-interval`, or split the services among more daemons, each with its own tor"
        }
        Backlog::Probes => {
            "health checks have fallen behind, so a verdict may come late; if this lasts, raise the limit on open \
             files, lengthen `interval`, or split the services among more daemons, each with its own tor"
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
        _ if failure.is_about_access() => {
            "make a pair with `onionbraid client-key`, and give the backend the .auth file"
        }
        FetchFailure::Invalid(_) | FetchFailure::Garbled => "check the clock here and on the backend",
        FetchFailure::Refused | FetchFailure::Unanswered => "check that tor can reach the network",
    }
}

/// What a backend's new effective weight amounts to.
pub fn weight_words(effective_weight: u32) -> String {
    if effective_weight == 0 { "is drained".to_owned() } else { format!("has weight {effective_weight}") }
}

/// What follows the backend's name.
pub fn join_words(state: JoinState) -> String {
    match state {
        JoinState::Starting => "is starting, and its tor has yet to publish".to_owned(),
        JoinState::Ready => "is ready".to_owned(),
        JoinState::Unwell(ailment) => format!("is unwell: {ailment}"),
        JoinState::Undecided => {
            "serves several frontends, and has yet to hear from a balancer of each whether that is private; give \
             each of those services a `discover` that finds it"
                .to_owned()
        }
        JoinState::Leaving => "is leaving".to_owned(),
        JoinState::Left => "has left".to_owned(),
        JoinState::Lost => "has lost its join connection".to_owned(),
    }
}

pub fn join_name(state: JoinState) -> &'static str {
    match state {
        JoinState::Starting => "starting",
        JoinState::Ready => "ready",
        JoinState::Unwell(_) => "unwell",
        JoinState::Undecided => "undecided",
        JoinState::Leaving => "leaving",
        JoinState::Left => "left",
        JoinState::Lost => "lost",
    }
}

/// Why a backend is not simply up and listed.
pub fn reason(backend: &BackendSnapshot) -> Option<String> {
    if backend.is_barred {
        return Some("it serves both a public and a private service".to_owned());
    }
    if let Some(state) = backend.join.filter(|state| *state != JoinState::Ready) {
        return Some(format!("it {}", join_words(state)));
    }
    let health = backend.health.as_ref();
    let probe_failure = health.and_then(|health| health.last.as_ref()?.as_ref().err());
    let fails_probes = health.is_some_and(|health| health.is_failing);
    let has_wrong_ob_config = backend.ob_config == ObConfigState::Failed && !fails_probes;
    let words = match backend.status.state_if_active() {
        BackendState::Pending if backend.status.descriptor == DescriptorState::Pending => {
            "not fetched yet".to_owned()
        }
        BackendState::Pending => match probe_failure {
            Some(why) => format!("has yet to pass its check: {why}"),
            None if health.is_some_and(|health| health.has_passed) => {
                "passes its probes, and has yet to answer under the service's address".to_owned()
            }
            None => "has yet to pass its check".to_owned(),
        },
        BackendState::Stale if backend.failure == Some(FetchFailure::NotFound) => {
            "the HSDirs no longer have its descriptor".to_owned()
        }
        BackendState::Stale => "its descriptor is not being renewed".to_owned(),
        BackendState::Missing => match &backend.failure {
            Some(failure) => failure.to_string(),
            None => "no usable introduction point".to_owned(),
        },
        BackendState::Unhealthy if has_wrong_ob_config => {
            "its ob_config is missing or wrong: it answers only at its own address".to_owned()
        }
        BackendState::Unhealthy => match probe_failure {
            Some(why) => format!("health check: {why}"),
            None => "health check: passing again, but not yet for long enough".to_owned(),
        },
        BackendState::Up | BackendState::Draining => {
            if let Some(failure) = &backend.failure {
                format!("last fetch: {failure}")
            } else if health.is_some_and(|health| health.is_blind) {
                "its last check could not be made".to_owned()
            } else if let Some(why) = probe_failure {
                format!("last check: {why}")
            } else if backend.status.tier == Tier::Backup {
                if backend.allotment.points == 0 { "backup, standing by" } else { "backup, in use" }
                    .to_owned()
            } else if backend.status.state() == BackendState::Up && backend.allotment.points == 0 {
                "not listed now".to_owned()
            } else {
                return None;
            }
        }
    };
    Some(words)
}

pub fn state_name(state: BackendState) -> &'static str {
    match state {
        BackendState::Pending => "pending",
        BackendState::Up => "up",
        BackendState::Missing => "missing",
        BackendState::Stale => "stale",
        BackendState::Unhealthy => "unhealthy",
        BackendState::Draining => "draining",
    }
}
