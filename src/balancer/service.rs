//! One frontend: when its list of points changes, and its two publications.

use std::sync::Arc;
use std::time::Duration;

use super::pace::{Cause, Pace};
use super::publication::{Flight, Publication};
use super::select::Selection;
use super::{BackendState, Backends, Context, Notice, Reason, ServiceNotice, Upload, UploadFailure};
use crate::config::ServiceSettings;
use crate::crypto::RelayId;
use crate::directory::NetworkView;
use crate::time::{Moment, UnixTime};

pub(super) struct Service {
    pub settings: ServiceSettings,
    /// `None` while there is nothing to list. What HSDirs already hold is then left to run out.
    pub selection: Option<Arc<Selection>>,
    /// In the order of the network's rings.
    pub publications: Vec<Publication>,
    pub last_confirmed: Option<UnixTime>,
    phase: Phase,
    pace: Pace,
    /// The last lasting condition reported, so that it is not reported again.
    condition: Option<ServiceNotice>,
}

#[derive(Clone, Copy)]
enum Phase {
    /// Waiting to hear from every backend, so that a start does not send all visitors to the fastest.
    Gathering {
        until: Option<Moment>,
    },
    Steady {
        review_at: Option<Moment>,
    },
}

impl Service {
    pub fn new(settings: ServiceSettings) -> Self {
        Self {
            settings,
            selection: None,
            publications: Vec::new(),
            last_confirmed: None,
            phase: Phase::Gathering { until: None },
            pace: Pace::default(),
            condition: None,
        }
    }

    pub fn reconfigure(&mut self, settings: ServiceSettings, now: Moment) {
        let addresses = |settings: &ServiceSettings| {
            settings.backends.iter().map(|backend| backend.address).collect::<Vec<_>>()
        };
        if addresses(&settings) != addresses(&self.settings)
            || settings.max_points != self.settings.max_points
        {
            self.review(Cause::Operator, now);
        }
        self.publications.iter_mut().for_each(|publication| publication.rekey(&settings.key));
        self.settings = settings;
    }

    /// Something that the selection depends on has changed.
    pub fn review(&mut self, cause: Cause, now: Moment) {
        if let Phase::Steady { review_at } = &mut self.phase {
            let earliest = self.pace.earliest(now, cause);
            *review_at = Some(review_at.map_or(earliest, |at| at.min(earliest)));
        }
    }

    /// tor has gone away. What is known may be old by the time it is back, so gather again then.
    pub fn suspend(&mut self, now: Moment) {
        self.phase = Phase::Gathering { until: None };
        self.publications.iter_mut().for_each(|publication| publication.forget_flights(now));
    }

    /// Publications are matched by period, since at midnight the second becomes the first.
    pub fn follow(&mut self, network: &NetworkView, cx: &mut Context) {
        let mut old = std::mem::take(&mut self.publications);
        for ring in &network.rings {
            let kept = old.iter().position(|publication| publication.period() == ring.slot.period);
            let mut publication = kept.map(|index| old.swap_remove(index)).unwrap_or_else(|| {
                let mut publication = Publication::new(&self.settings.key, ring.slot, cx);
                publication.publish(self.selection.clone(), Reason::NewPeriod, cx);
                publication
            });
            publication.follow(ring, cx.now.moment);
            self.publications.push(publication);
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        match self.phase {
            Phase::Gathering { until } => until,
            Phase::Steady { review_at } => {
                self.publications.iter().filter_map(Publication::deadline).chain(review_at).min()
            }
        }
    }

    /// Safe to call at any time. Returns whether it has uploads waiting for [`Self::upload`].
    pub fn wake(&mut self, backends: &Backends, network: &NetworkView, cx: &mut Context) -> bool {
        let now = cx.now.moment;
        let members = || self.settings.backends.iter().filter_map(|named| backends.get(&named.address));
        let due = match &mut self.phase {
            Phase::Gathering { until } => {
                if until.is_none()
                    && members().any(|backend| backend.settled && backend.state() == BackendState::Up)
                {
                    *until = Some(now + GATHERING);
                }
                until.is_some_and(|until| until <= now) || members().all(|backend| backend.settled)
            }
            Phase::Steady { review_at } => review_at.is_some_and(|at| at <= now),
        };
        if due {
            self.select(backends, network, cx);
        }
        if let Phase::Gathering { .. } = self.phase {
            return false;
        }
        for publication in &mut self.publications {
            if let Some(notice) = publication.wake(cx) {
                cx.report(Notice::Service(self.settings.frontend(), notice));
            }
        }
        self.publications.iter().any(Publication::has_queued)
    }

    fn select(&mut self, backends: &Backends, network: &NetworkView, cx: &mut Context) {
        let members = || self.settings.backends.iter().filter_map(|named| backends.get(&named.address));
        let offers_of = |state| {
            let held = members().filter(move |backend| backend.state() == state);
            held.filter_map(|backend| {
                Some((backend.named.address, &backend.held.as_ref()?.descriptor.listing))
            })
            .collect::<Vec<_>>()
        };
        let up = offers_of(BackendState::Up);
        // Fail open: points that may be dead are better than none, though not than a backend just added.
        let all_stale = up.is_empty() && members().all(|backend| backend.state() != BackendState::Pending);
        let offers = if all_stale { offers_of(BackendState::Stale) } else { up };
        let selection = Selection::new(
            &offers,
            self.settings.max_points,
            network.params.flow_control,
            self.selection.as_deref(),
        );
        let (listed, usable) = (selection.backends(), offers.len());

        let still_gathering = listed == 0 && members().any(|backend| !backend.settled);
        let condition = match listed {
            0 if self.settings.backends.is_empty() => Some(ServiceNotice::NoBackends),
            0 if still_gathering => None,
            0 => Some(ServiceNotice::NothingToList),
            _ if all_stale => Some(ServiceNotice::AllStale),
            _ => (listed < usable).then_some(ServiceNotice::LeftOut { listed, usable }),
        };
        self.set_condition(condition, cx);
        self.phase = match still_gathering || self.settings.backends.is_empty() {
            true => Phase::Gathering { until: None },
            false => Phase::Steady { review_at: None },
        };

        let selection = (listed > 0).then(|| Arc::new(selection));
        if selection != self.selection {
            if self.selection.is_some() {
                self.pace.spend(cx.now.moment);
            }
            self.publications
                .iter_mut()
                .for_each(|publication| publication.publish(selection.clone(), Reason::Changed, cx));
            self.selection = selection;
        }
    }

    pub fn upload(&mut self, network: &NetworkView, cx: &mut Context) -> Option<(Upload, Flight)> {
        let limit = network.params.size_limit;
        while let Some(publication) =
            self.publications.iter_mut().find(|publication| publication.has_queued())
        {
            match publication.upload(&self.settings.key, limit, cx) {
                Some(upload) => return Some(upload),
                None => self.set_condition(Some(ServiceNotice::TooLarge { limit }), cx),
            }
        }
        None
    }

    pub fn settle(
        &mut self,
        flight: &Flight,
        hsdir: RelayId,
        result: Result<(), UploadFailure>,
        cx: &mut Context,
    ) {
        let took = cx.now.moment.since(flight.sent.moment);
        cx.report(Notice::Service(self.settings.frontend(), ServiceNotice::Upload { hsdir, result, took }));
        if result.is_ok() {
            self.last_confirmed = Some(cx.now.wall);
        }
        let publication =
            self.publications.iter_mut().find(|publication| publication.period() == flight.period);
        if let Some(notice) =
            publication.and_then(|publication| publication.settle(flight, hsdir, result, cx))
        {
            cx.report(Notice::Service(self.settings.frontend(), notice));
        }
    }

    fn set_condition(&mut self, condition: Option<ServiceNotice>, cx: &mut Context) {
        if condition != self.condition {
            self.condition.clone_from(&condition);
            condition
                .into_iter()
                .for_each(|notice| cx.report(Notice::Service(self.settings.frontend(), notice)));
        }
    }
}

const GATHERING: Duration = Duration::from_secs(15);
