//! What a backend knows of itself, and the state that follows from it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::privacy::Privacy;
use super::uploads::Uploads;
use crate::config::Ailment;
use crate::control::{CircuitId, ServiceReport};
use crate::guards::Guards;
use crate::join::{Announcement, State};
use crate::time::Moment;

const LONGEST_SILENCE_OF_TOR: Duration = Duration::from_secs(8);
/// If tor's confirmations have been missed, a balancer had better look for itself.
const LONGEST_WAIT_FOR_UPLOADS: Duration = Duration::from_mins(1);
/// After so long without data, no request is taken to be under way.
const QUIET: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Facts {
    /// Of the tor that runs now.
    pub tor: TorFacts,
    /// A virtual port whose target takes no connection.
    pub silent_port: Option<u16>,
    pub is_leaving: bool,
    pub privacy: Privacy,
    /// While an answer is awaited. They are empty if tor has yet to start.
    pub guards_to_keep: Option<Guards>,
}

#[derive(Default)]
pub(super) struct TorFacts {
    uploads: Uploads,
    has_published: bool,
    first_point: Option<Moment>,
    last_report: Moment,
    is_silent: bool,
    /// Those that are established are in both sets.
    introduction_circuits: BTreeSet<CircuitId>,
    established: BTreeSet<CircuitId>,
    /// Those that have yet to reach their visitor are in both sets.
    rendezvous_circuits: BTreeSet<CircuitId>,
    unjoined: BTreeSet<CircuitId>,
    last_visitor_data: Option<Moment>,
}

impl Facts {
    pub fn state(&self) -> State {
        if self.is_leaving {
            State::Leaving
        } else if !self.tor.has_published {
            State::Starting
        } else if self.tor.is_silent {
            State::Unwell(Ailment::TorSilent)
        } else if self.tor.established.is_empty() {
            State::Unwell(Ailment::NoIntroductionPoints)
        } else if let Some(virtual_port) = self.silent_port {
            State::Unwell(Ailment::TargetSilent { virtual_port })
        } else {
            State::Ready
        }
    }

    pub fn announcement(&self) -> Announcement {
        Announcement {
            state: self.state(),
            uploads: self.tor.uploads.confirmed().to_vec(),
            frontends: self.privacy.frontends(),
        }
    }
}

impl TorFacts {
    pub fn note(&mut self, report: ServiceReport, now: Moment) {
        self.last_report = now;
        match report {
            ServiceReport::Answered => {}
            ServiceReport::UploadBegan { hsdir, blinded } => {
                self.uploads.began(hsdir, blinded, rand::random(), now)
            }
            ServiceReport::UploadConfirmed { hsdir } => self.uploads.was_confirmed(hsdir),
            ServiceReport::UploadFailed { hsdir, blinded } => self.uploads.failed(hsdir, blinded),
            ServiceReport::IntroductionLaunched(id) => _ = self.introduction_circuits.insert(id),
            ServiceReport::IntroductionEstablished(id) => {
                self.introduction_circuits.insert(id);
                self.established.insert(id);
                self.first_point.get_or_insert(now);
            }
            ServiceReport::RendezvousLaunched(id) => {
                self.rendezvous_circuits.insert(id);
                self.unjoined.insert(id);
            }
            ServiceReport::RendezvousJoined(id) => {
                self.rendezvous_circuits.insert(id);
                self.unjoined.remove(&id);
                self.last_visitor_data = Some(now);
            }
            ServiceReport::Traffic(id) if self.rendezvous_circuits.contains(&id) => {
                self.last_visitor_data = Some(now);
            }
            ServiceReport::Traffic(_) => {}
            ServiceReport::Closed(id) => {
                self.introduction_circuits.remove(&id);
                self.established.remove(&id);
                self.rendezvous_circuits.remove(&id);
                self.unjoined.remove(&id);
            }
        }
        self.pass_time(now);
    }

    pub fn pass_time(&mut self, now: Moment) {
        self.is_silent = now > self.last_report + LONGEST_SILENCE_OF_TOR;
        // tor has a descriptor for each of two periods, and only a balancer knows which of them it needs.
        let has_uploaded_both = self.uploads.confirmed().len() >= 2;
        let has_waited_enough = self.first_point.is_some_and(|first| now > first + LONGEST_WAIT_FOR_UPLOADS);
        self.has_published |= has_uploaded_both || has_waited_enough;
    }

    pub fn is_silent(&self) -> bool {
        self.is_silent
    }

    /// Visitors may have been sent to it.
    pub fn has_had_points(&self) -> bool {
        self.first_point.is_some()
    }

    pub fn introduction_circuits(&self) -> &BTreeSet<CircuitId> {
        &self.introduction_circuits
    }

    /// No visitor is on the way here, and none has sent or received anything for a while.
    pub fn is_quiet(&self, now: Moment) -> bool {
        let has_had_data = self.last_visitor_data.is_some_and(|last| now < last + QUIET);
        self.unjoined.is_empty() && (self.rendezvous_circuits.is_empty() || !has_had_data)
    }
}
