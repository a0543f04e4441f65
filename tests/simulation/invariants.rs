//! What must always hold, and what must hold again some time after a storm.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use onionbraid::balancer::Balancer;
use onionbraid::crypto::TimePeriod;
use onionbraid::descriptor::{DEFAULT_SIZE_LIMIT, Descriptor, IntroPoint, MAX_POINTS};
use onionbraid::directory::NetworkView;

use crate::faults::Weather;
use crate::run::Run;

/// After this, a client in the daemon's period finds a live point. It allows for an audit, a doubt and a retry.
const RECOVERY: Duration = Duration::from_mins(25);
/// After this so does any client, every live backend is listed, and no dead one is. tor cannot fetch the other
/// period's descriptor, so one with too high a revision has to run out.
const FULL_RECOVERY: Duration = Duration::from_hours(4);
/// tor closes a point before it publishes the next. If that was the last live one listed, the gap lasts until the
/// daemon's next fetch.
const REPLACEMENT: Duration = Duration::from_mins(2);

/// What one run of the daemon has done.
#[derive(Default)]
pub struct Conduct {
    /// In this hour.
    pub fetches: usize,
    uploads: usize,
    revisions: BTreeMap<TimePeriod, u64>,
    /// The newest revision that it has shown itself to know, by backend and period.
    known: BTreeMap<(usize, TimePeriod), u64>,
    /// Since when, in a calm, some running HSDir of its period has not confirmed what it lists.
    undelivered_since: Option<Duration>,
    /// At the last visit, long after a storm.
    is_unready: bool,
}

impl Conduct {
    /// A backend that is removed and added again starts afresh.
    pub fn forget_backends(&mut self) {
        self.known.clear();
    }
}

impl Run {
    pub fn check_upload(
        &mut self,
        host: usize,
        period: TimePeriod,
        upload: &Descriptor,
        size: usize,
        hsdirs: usize,
    ) {
        let points = &upload.listing.points;
        let relays = BTreeSet::from_iter(points.iter().map(|point| point.relay));
        let is_legal = size < DEFAULT_SIZE_LIMIT
            && (1..=MAX_POINTS).contains(&points.len())
            && relays.len() == points.len();
        self.require(is_legal, "a descriptor breaks tor's limits");

        self.tally.uploads += hsdirs as u64;
        let conduct = &mut self.hosts[host].daemon.as_mut().unwrap().conduct;
        conduct.uploads += hsdirs;
        let went_back =
            conduct.revisions.insert(period, upload.revision).is_some_and(|last| upload.revision < last);
        let replayed = points.iter().map(|point| &self.backends.history[&point.auth_key]).any(|life| {
            let known = conduct.known.entry((life.backend, life.period)).or_default();
            *known = life.born.max(*known);
            life.retired.is_some_and(|retired| retired <= *known)
        });
        self.require(!went_back, "the revision counter went back");
        self.require(!replayed, "a backend's older descriptor was believed over its newer one");
    }

    /// Called every hour.
    pub fn check_rates(&mut self) {
        let backends = self.backends.all.len();
        // In a storm, a round to each of 16 HSDirs every 30 s.
        let (fetches, uploads) = match self.calm_for().is_some_and(|calm| calm > Duration::from_hours(2)) {
            true => (140 * backends + 200, 16 * (12 + 2 * backends)),
            false => (400 * backends + 1000, 16 * 120),
        };
        for host in 0..self.hosts.len() {
            let Some(daemon) = &mut self.hosts[host].daemon else { continue };
            let made = [&mut daemon.conduct.fetches, &mut daemon.conduct.uploads].map(std::mem::take);
            self.require(
                made[0] <= fetches && made[1] <= uploads,
                &format!("{made:?} fetches and uploads in an hour"),
            );
        }
    }

    /// What dropping it frees is what it held.
    pub fn check_memory(&mut self, balancer: Balancer) {
        let held = allocation_counter::measure(|| drop(balancer)).bytes_current.unsigned_abs();
        self.tally.most_bytes_held = self.tally.most_bytes_held.max(held);
        self.require(
            held < 48_000 + 8000 * self.backends.all.len() as u64,
            &format!("the balancer holds {held} bytes"),
        );
    }

    /// A new client comes with each consensus of the last six hours.
    pub fn visit(&mut self) {
        let Some(calm) = self.calm_for() else { return };
        let fetchable = self
            .hosts
            .iter()
            .filter_map(|host| Some(host.daemon.as_ref()?.view.as_ref()?.current_ring().slot.period));
        let fetchable = Vec::from_iter(fetchable);
        for view in self.network.views.clone() {
            self.tally.visits += 1;
            let found = self.found_with(&view);
            let mut closings = found.iter().filter_map(|point| self.backends.closed_at(point));
            if found.iter().any(|point| self.backends.waiting_at(point).is_some())
                || calm >= RECOVERY && closings.any(|at| self.time().since(at) < REPLACEMENT)
            {
                continue;
            }
            let is_fetchable = fetchable.contains(&view.current_ring().slot.period);
            if is_fetchable {
                self.tally.slowest_recovery = self.tally.slowest_recovery.max(calm);
            }
            let limit = if is_fetchable { RECOVERY } else { FULL_RECOVERY };
            self.require(
                calm < limit,
                &format!(
                    "after {calm:?}, a client with the consensus of {} finds no live point",
                    view.valid_after
                ),
            );
        }
        (0..self.hosts.len()).for_each(|host| self.check_delivered(host, calm));
        if calm >= FULL_RECOVERY {
            self.check_listed();
        }
    }

    fn check_delivered(&mut self, host: usize, calm: Duration) {
        let Some((daemon, view)) =
            self.hosts[host].daemon.as_ref().and_then(|daemon| Some((daemon, daemon.view.clone()?)))
        else {
            return;
        };
        let service = daemon.balancer.snapshot(self.now(host)).services.remove(0);
        // There are none in the instant of its first usable consensus.
        let confirmed = service.periods.get(view.current).map_or(0, |period| period.confirmed);
        let blinded = self.network.blind(self.frontend(), view.current_ring().slot.period);
        let running = view
            .current_ring()
            .store_set(&blinded)
            .into_iter()
            .filter(|hsdir| self.network.is_running(*hsdir))
            .count();
        let since = &mut self.daemon(host).conduct.undelivered_since;
        *since = (confirmed < running).then(|| since.map_or(calm, |since| since.min(calm)));
        let is_overdue = since.is_some_and(|since| calm > since + RECOVERY);
        self.require(!is_overdue, &format!("only {confirmed} of {running} running HSDirs have confirmed"));

        // A replica that was outbid for the next period has nothing confirmed when that begins. It has until the next
        // visit, a minute away or more, to take over or to find its own listing there.
        let is_unready = calm >= FULL_RECOVERY && !service.ready;
        let was_unready = std::mem::replace(&mut self.daemon(host).conduct.is_unready, is_unready);
        self.require(!(was_unready && is_unready), "the daemon says that it is not ready");
    }

    fn check_listed(&mut self) {
        let is_wanted = |index: &usize| {
            let server = &self.backends.all[*index];
            server.is_running
                && self.settings.services[0].backends.iter().any(|listed| listed.address == server.address())
        };
        let wanted: BTreeSet<_> = (0..self.backends.all.len()).filter(is_wanted).collect();
        // While the daemon's consensus lags, the newest may lead to a relay that has nothing yet.
        let views = Vec::from_iter(self.hosts.iter().filter_map(|host| host.daemon.as_ref()?.view.clone()));
        let found: Vec<_> = views.iter().flat_map(|view| self.found_with(view)).collect();
        let listed: BTreeSet<_> =
            found.iter().map(|point| self.backends.history[&point.auth_key].backend).collect();
        // A page goes with a relay that has just left.
        let may_lack_a_page = self.backends.all.len() > self.settings.services[0].max_points;
        let is_right = if may_lack_a_page {
            listed.is_subset(&wanted) && 2 * listed.len() > wanted.len()
        } else {
            listed == wanted
        };
        self.require(is_right, &format!("backends {listed:?} are listed, and {wanted:?} should be"));
    }

    /// A client asks one HSDir after another, until it has a descriptor with a point that works.
    fn found_with(&mut self, view: &NetworkView) -> Vec<IntroPoint> {
        let (ring, time) = (view.current_ring(), self.time());
        let blinded = self.network.blind(self.frontend(), ring.slot.period);
        let held = ring
            .fetch_set(&blinded)
            .into_iter()
            .filter_map(|hsdir| self.network.get(hsdir, &blinded, time)?.contents.as_ref());
        let mut usable: Vec<_> = held.filter(|descriptor| time <= descriptor.expires).collect();
        usable.dedup_by(|one, other| std::ptr::eq(*one, *other));
        usable.into_iter().flat_map(|descriptor| descriptor.listing.points.clone()).collect()
    }

    fn calm_for(&self) -> Option<Duration> {
        match self.weather {
            Weather::Calm { since } => Some(self.moment.since(since)),
            Weather::Storm { .. } => None,
        }
    }
}
