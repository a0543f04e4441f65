//! How far one publication has got to one HSDir.

use std::sync::Arc;
use std::time::Duration;

use super::plan::DescriptorContent;
use crate::crypto::{OnionAddress, RelayId};
use crate::descriptor::{Audience, LIFETIME};
use crate::time::{Moment, Now};

pub(super) struct Delivery {
    pub hsdir: RelayId,
    /// It is in the fetch walk.
    pub asked_by_clients: bool,
    /// Its place in that walk, or that of the HSDir whose page it gets a copy of.
    pub place: usize,
    pub holds: Option<Holding>,
    /// It is known to refuse this revision and any below.
    pub refuses: u64,
    pub progress: Progress,
    pub failures: u32,
    /// It gets a command of its own, because tor refused one that named it among others.
    pub alone: bool,
    last_contest: Option<Moment>,
}

/// What an HSDir has confirmed.
#[derive(Clone)]
pub(super) struct Holding {
    pub page: Arc<DescriptorContent>,
    pub audience: Audience,
    pub revision: u64,
    pub sent: Now,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Idle,
    Due(Errand, Moment),
    /// Waiting for room among the requests in flight.
    Queued(Errand),
    InFlight(OnionAddress),
    /// Fetching what it holds. If that shows nothing, upload again at `retry`.
    Looking {
        until: Moment,
        retry: Moment,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Errand {
    Upload,
    Look { retry: Moment },
}

impl Delivery {
    pub fn new(hsdir: RelayId, progress: Progress) -> Self {
        Self {
            hsdir,
            asked_by_clients: false,
            place: 0,
            holds: None,
            refuses: 0,
            progress,
            failures: 0,
            alone: false,
            last_contest: None,
        }
    }

    pub fn holding(&self, now: Now) -> Option<&Holding> {
        self.holds.as_ref().filter(|holding| now.since(holding.sent) < LIFETIME)
    }

    pub fn deadline(&self) -> Option<Moment> {
        match self.progress {
            Progress::Due(_, at) | Progress::Looking { until: at, .. } => Some(at),
            _ => None,
        }
    }

    pub fn wake(&mut self, now: Moment) {
        self.progress = match self.progress {
            Progress::Due(errand, at) if at <= now => Progress::Queued(errand),
            Progress::Looking { until, retry } if until <= now => Progress::Due(Errand::Upload, retry),
            other => other,
        };
    }

    /// Uploads again because of another publisher: at once, but not more often than rounds may go out.
    pub fn contest(&mut self, now: Moment) {
        let at = self.last_contest.map_or(now, |last| now.max(last + CONTEST_SPACING));
        (self.progress, self.last_contest) = (Progress::Due(Errand::Upload, at), Some(at));
    }
}

const CONTEST_SPACING: Duration = Duration::from_secs(30);
