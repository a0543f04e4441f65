//! The loop that tells the balancer what to publish, and starts the writes that the cluster needs.
//!
//! Writes run in tasks of their own, so an API server that is slow holds up no change to what is published.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::exposures::{Exposure, Memory};
use super::keys::KeyState;
use super::names::ServiceId;
use super::pacing::{Applied, Outcome, Pacing};
use super::plan::{self, Write};
use super::start::Options;
use super::status;
use super::tenure::tenure;
use super::track::Track;
use super::verdict::{Evidence, Reason};
use super::world::World;
use super::writes::Writer;
use crate::balancer::{ServiceSnapshot, TorStatus};
use crate::clock::Clock;
use crate::crypto::OnionAddress;
use crate::discovery::Standings;
use crate::discovery::kubernetes::Frontends;
use crate::report::{Change, ControllerState, Report, Reporter};
use crate::time::{Jitter, Moment, Now};

/// Some findings change with time alone, and tor's status changes with no event.
const RECHECK: Duration = Duration::from_secs(2);
/// Changes that come within this time are dealt with together.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// How many Services are written at once.
const MOST_JOBS: usize = 16;

pub struct Reconciler {
    pub options: Options,
    pub writer: Writer,
    pub standings: watch::Receiver<Standings>,
    pub frontends: watch::Sender<Frontends>,
    pub state: watch::Sender<ControllerState>,
    pub has_tor: watch::Sender<bool>,
}

/// What lasts from one pass to the next.
#[derive(Default)]
struct Progress {
    memory: Memory,
    tracks: BTreeMap<ServiceId, Track>,
    jobs: JoinSet<(ServiceId, Outcome)>,
}

/// What one pass goes by.
struct View<'a> {
    world: &'a World,
    options: &'a Options,
    tor: TorStatus,
    balanced: BTreeMap<OnionAddress, &'a ServiceSnapshot>,
    standings: &'a Standings,
    now: Now,
}

impl Reconciler {
    pub async fn run(mut self, reporter: Reporter, mut changes: mpsc::Receiver<Change>) {
        let clock = Clock::start();
        let mut world = self.writer.world.subscribe();
        let mut progress = Progress::default();
        loop {
            let report = reporter.report().await;
            while let Some(Ok((id, outcome))) = progress.jobs.try_join_next() {
                progress.finish(&id, outcome, clock.now().moment);
            }
            let began = Instant::now();
            let next_pass = match &report {
                Some(report) => self.pass(&mut progress, &world.borrow_and_update(), report, clock.now()),
                None => RECHECK,
            };
            // The balancer runs on this thread too, and gets most of its time.
            sleep(SHORTEST_PAUSE.max(began.elapsed() * 3)).await;
            let mut heard = Vec::new();
            tokio::select! {
                _ = world.changed() => {}
                Ok(()) = self.standings.changed() => {}
                _ = changes.recv_many(&mut heard, usize::MAX) => {}
                () = self.writer.mandate.changed() => {}
                Some(Ok((id, outcome))) = progress.jobs.join_next() => {
                    progress.finish(&id, outcome, clock.now().moment);
                }
                () = sleep(next_pass) => {}
            }
        }
    }

    /// Returns the time until the next pass is due.
    fn pass(&self, progress: &mut Progress, world: &World, report: &Report, now: Now) -> Duration {
        self.has_tor.send_replace(report.balancer.tor == TorStatus::Ready);
        let troubles = Vec::from_iter(world.trouble().cloned());
        if !world.has_been_listed() {
            self.frontends.send_replace(Frontends { known: None, troubles });
            return RECHECK;
        }
        let mut ours = Vec::new();
        let mut foreign = BTreeMap::new();
        for service in world.all_services().filter(|service| service.claim.is_some()) {
            match tenure(service, world, &self.options.namespace) {
                Ok(tenure) => ours.push((service, tenure)),
                Err(verdict) => _ = foreign.insert(&service.id, verdict),
            }
        }
        let exposures = progress.memory.exposures(ours, world, &self.options.limits);
        let known = exposures.values().filter_map(|exposure| exposure.frontend.clone()).collect();
        self.frontends.send_replace(Frontends { known: Some(known), troubles });

        let standings = self.standings.borrow();
        let view = View {
            world,
            options: &self.options,
            tor: report.balancer.tor,
            balanced: report
                .balancer
                .services
                .iter()
                .map(|service| (service.frontend.address, service))
                .collect(),
            standings: &standings,
            now,
        };
        let endangered_keys = progress.memory.endangered_keys(world);
        let mut ids = plan::services_with_objects(world);
        ids.extend(endangered_keys.keys());
        ids.extend(world.all_services().map(|service| &service.id));
        progress.tracks.retain(|id, track| track.pacing.is_busy || ids.contains(id));

        let is_writer = self.writer.mandate.is_held();
        let mut reasons = Vec::new();
        let mut work = Vec::new();
        for &id in &ids {
            let track = progress.tracks.entry(id.clone()).or_default();
            let mut writes = match (exposures.get(id), foreign.get(id)) {
                (Some(exposure), _) => view.tend(exposure, track, &mut reasons),
                (None, Some(verdict)) => {
                    reasons.push(verdict.reason);
                    track.log_verdict(id, verdict);
                    view.retire(id)
                }
                (None, None) => {
                    track.log_near_misses(id, world);
                    let rescue = endangered_keys.get(id).and_then(|key| rescue(id, key, track, &mut reasons));
                    rescue.into_iter().chain(view.dismiss(id)).collect()
                }
            };
            if world.key_secret(id).is_some_and(|secret| secret.labelled_for.is_some()) {
                writes.push(Write::UnlabelKey);
            }
            // A view that is out of date could undo what another replica has done.
            let may_write = is_writer && world.is_current(&id.namespace);
            writes.retain(|write| may_write || write.needs_no_lease());
            if !may_write && writes.is_empty() {
                track.pacing.forget_failure();
            }
            work.push((id, writes));
        }
        let count = |reason| reasons.iter().filter(|found| **found == reason).count();
        let services = Reason::ALL.map(|reason| (reason.name(), count(reason))).into();
        self.state.send_replace(ControllerState { has_read_cluster: true, is_writer, services });

        let waits =
            work.into_iter().filter_map(|(id, writes)| progress.start(id, writes, &view, &self.writer));
        waits.fold(RECHECK, Duration::min)
    }
}

impl Progress {
    /// Returns how long the writes have to wait, if it is time that they wait for.
    fn start(
        &mut self,
        id: &ServiceId,
        mut writes: Vec<Write>,
        view: &View,
        writer: &Writer,
    ) -> Option<Duration> {
        let pacing = &mut self.tracks.get_mut(id)?.pacing;
        if pacing.is_busy {
            return None;
        }
        writes.retain(|write| !view.is_futile(id, write, pacing));
        if pacing.refusal().is_some() && writes.iter().all(|write| matches!(write, Write::Status { .. })) {
            pacing.forget_failure();
            return Some(Duration::ZERO);
        }
        if writes.is_empty() || self.jobs.len() >= MOST_JOBS {
            return None;
        }
        if let Some(wait) = pacing.wait(view.now.moment) {
            return Some(wait);
        }
        pacing.is_busy = true;
        let writer = writer.clone();
        let id = id.clone();
        self.jobs.spawn(async move {
            let outcome = writer.write_all(&id, writes).await;
            (id, outcome)
        });
        None
    }

    fn finish(&mut self, id: &ServiceId, outcome: Outcome, now: Moment) {
        let Some(track) = self.tracks.get_mut(id) else { return };
        if let Some(why) = track.pacing.finish(outcome, now, Jitter::draw(&mut rand::rng())) {
            warn!("Service {id}: {why}; trying again");
        }
    }
}

/// Keeps up the alarm for a key whose Service has gone, and restores the key if that is asked for.
fn rescue(id: &ServiceId, key: &KeyState, track: &mut Track, reasons: &mut Vec<Reason>) -> Option<Write> {
    let alarm = key.alarm.as_ref()?;
    reasons.push(alarm.reason);
    track.log_verdict(id, alarm);
    Some(plan::key_write(id, key.write.as_ref()?, &mut rand::rng()))
}

impl View<'_> {
    /// The writes for a Service that asks for an address. Its reason is added to `reasons`.
    fn tend(&self, exposure: &Exposure, track: &mut Track, reasons: &mut Vec<Reason>) -> Vec<Write> {
        let id = &exposure.service.id;
        track.log_replaced_key(exposure);
        let mut planned = plan::writes_for(exposure, self.world, self.options, &mut rand::rng());
        if let Ok(writes) = &mut planned {
            track.hold_back_new_key(exposure, writes, self.now.moment);
        }
        let evidence = Evidence {
            exposure,
            deployment: self.world.deployment(id),
            write_failure: planned.as_ref().err().map(String::as_str).or(track.pacing.refusal()),
            tor: self.tor,
            balanced: exposure.address().and_then(|address| self.balanced.get(&address).copied()),
            standings: self.standings,
        };
        let Some(verdict) = track.doubt.settle(evidence.finding(), shown_reason(exposure), self.now.moment)
        else {
            reasons.push(Reason::Published);
            return planned.unwrap_or_default();
        };
        let faults = evidence.faults(&verdict);
        let update =
            status::update(exposure, &verdict, &faults, self.world, &self.options.namespace, self.now.wall);
        reasons.push(verdict.reason);
        track.log_verdict(id, &verdict);
        planned.unwrap_or_default().into_iter().chain(update).collect()
    }

    /// The writes for a Service that is gone, or does not ask us for an address. Its status comes first, since in a
    /// namespace that is no longer allowed, only our objects show that there is one to take back.
    fn dismiss(&self, id: &ServiceId) -> Vec<Write> {
        let writes = self.retire(id);
        let status = match self.world.service(id) {
            Some(service) => status::clear(service, &self.options.namespace),
            None => {
                (!self.options.limits.allows(&id.namespace) && !writes.is_empty()).then_some(Write::Release)
            }
        };
        status.into_iter().chain(writes).collect()
    }

    /// The backends may be all that shows that there has been an address, so it is recorded before they go.
    fn retire(&self, id: &ServiceId) -> Vec<Write> {
        let record = plan::record_write(id, self.world.record_or_backends(id).as_ref(), self.world);
        record.into_iter().chain(plan::sweep(id, self.world)).collect()
    }

    fn is_futile(&self, id: &ServiceId, write: &Write, pacing: &Pacing) -> bool {
        match write {
            Write::ApplyDeployment(manifest) => self.world.deployment(id).is_some_and(|deployment| {
                pacing.is_futile(&Applied::deployment(manifest, &deployment.settable))
            }),
            Write::Status { manifest, .. } => self
                .world
                .service(id)
                .is_some_and(|service| pacing.is_futile(&Applied::status(manifest, &service.version))),
            _ => false,
        }
    }
}

/// The reason in the Service's status, unless that status is about another address.
fn shown_reason(exposure: &Exposure) -> Option<&str> {
    let status = &exposure.service.status;
    let ready = status.ready.as_ref().filter(|_| status.recorded_address() == exposure.address())?;
    Some(&ready.reason)
}
