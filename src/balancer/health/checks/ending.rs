//! Ends attempts and probes, and counts their results.

use std::time::Duration;

use rand::RngExt;

use super::{CheckId, HealthChecks, ProbeOutcome};
use crate::balancer::context::Context;
use crate::balancer::event::{BackendEvent, Event};
use crate::balancer::failure::{Obstacle, ProbeFailure};
use crate::balancer::health::check::Check;
use crate::balancer::health::verdict::Health;
use crate::balancer::protocol::ProbeId;

/// If a probe's deadline is noticed later than this, the daemon was not running.
const MOST_LATENESS: Duration = Duration::from_secs(1);
/// So many probes at the same moment are no burden.
const FEW_CHECKS: usize = 16;

impl HealthChecks {
    pub fn attempt_ended(
        &mut self,
        attempt: ProbeId,
        result: Result<(), ProbeFailure>,
        cx: &mut Context,
    ) -> ProbeOutcome {
        let now = cx.now.moment;
        let silence = result.clone().err().filter(|failure| !failure.is_answer());
        if let Some((login, started)) = self.load.close(attempt) {
            cx.requests.end_circuit(login);
            if silence.is_none() {
                cx.requests.note_time_of_circuit(now.since(started));
                self.load.circuit_built(started, now);
            }
        }
        let id = CheckId { service: attempt.service, backend: attempt.backend };
        let Some(check) = self.all.get_mut(&id) else { return ProbeOutcome::default() };
        let Some(attempt) = check.take_attempt(attempt) else { return ProbeOutcome::default() };

        let was_made = !matches!(silence, Some(ProbeFailure::NotMade(_)));
        let was_fair = was_made && !(attempt.was_cut_short && silence.is_some());
        if attempt.is_on_new_circuit() && was_fair && !check.verdict.health.is_failing {
            self.load.count_new_circuit(attempt.started, silence.is_none());
        }
        if let Some(failure) = silence {
            check.attempt_failed(attempt, failure);
            return self.end_probe_if_over(id, cx);
        }

        check.attempt_answered(attempt, now);
        let health = &check.verdict.health;
        let met_silence =
            health.is_blind || matches!(&health.last, Some(Err(failure)) if !failure.is_answer());
        if check.probe.is_some() {
            self.end_probe(id, result, cx)
        } else if met_silence && result.is_ok() {
            // The probe that asked for this circuit had given up on it.
            count(id, check, result, now.since(attempt.started), cx)
        } else {
            ProbeOutcome::default()
        }
    }

    pub(super) fn time_is_up(&mut self, id: CheckId, cx: &mut Context) -> ProbeOutcome {
        if let Some(check) = self.all.get_mut(&id)
            && check.probe.as_ref().is_some_and(|probe| cx.now.moment.since(probe.deadline) > MOST_LATENESS)
        {
            check.obstruct(Obstacle::Paused);
        }
        self.end_probe_if_over(id, cx)
    }

    pub(super) fn end_probe_if_over(&mut self, id: CheckId, cx: &mut Context) -> ProbeOutcome {
        let now = cx.now.moment;
        let Some(check) = self.all.get(&id) else { return ProbeOutcome::default() };
        let Some(mut failure) = check.failure(now) else {
            self.races.set(id, check.next_race_at(now));
            return ProbeOutcome::default();
        };
        if check.direct_address().is_none() && !matches!(failure, ProbeFailure::NotMade(_)) {
            let lacks_evidence = check.verdict.is_at_stake(&check.rule) && check.was_short_of_room(now);
            if self.load.is_tor_slow(check.rule.timeout, now) {
                failure = ProbeFailure::NotMade(Obstacle::TorSlow);
            } else if lacks_evidence && !self.load.are_new_circuits_in_vain() {
                failure = ProbeFailure::NotMade(Obstacle::TooManyAttempts);
            }
        }
        self.end_probe(id, Err(failure), cx)
    }

    fn end_probe(&mut self, id: CheckId, result: Result<(), ProbeFailure>, cx: &mut Context) -> ProbeOutcome {
        let are_many = self.all.len() > FEW_CHECKS;
        let Some(check) = self.all.get_mut(&id) else { return ProbeOutcome::default() };
        let Some(probe) = check.probe.take() else { return ProbeOutcome::default() };
        let mut wait = check.rule.interval;
        if are_many && probe.is_first && result.is_ok() {
            // First probes start together, and the later ones should not.
            wait = wait.mul_f64(cx.rng.random());
        }
        let mut outcome = count(id, check, result, cx.now.moment.since(probe.started), cx);
        if probe.has_asked_for_lookup {
            outcome.backend_to_look_up = None;
        }
        self.schedule_probe(id, probe.started + wait);
        outcome
    }
}

/// Counts a probe's result towards the verdict, and reports both.
fn count(
    id: CheckId,
    check: &mut Check,
    result: Result<(), ProbeFailure>,
    took: Duration,
    cx: &mut Context,
) -> ProbeOutcome {
    let before = check.verdict.health.clone();
    check.verdict.count(&result, &check.rule);
    let after = &check.verdict.health;

    cx.report(Event::Backend(check.backend.named(), BackendEvent::Probe { result: result.clone(), took }));
    let has_new_verdict = after.is_failing != before.is_failing;
    if has_new_verdict {
        let event = match result {
            Ok(()) => BackendEvent::Healthy,
            Err(failure) => BackendEvent::Unhealthy(failure),
        };
        cx.report(Event::Backend(check.backend.named(), event));
    }
    let has_changed =
        has_new_verdict || after.has_passed != before.has_passed || after.obstacle != before.obstacle;
    let has_passed_latest = |health: &Health| health.last.as_ref().map(Result::is_ok);
    let has_other_result =
        after.is_blind != before.is_blind || has_passed_latest(after) != has_passed_latest(&before);
    ProbeOutcome {
        backend_to_look_up: check.verdict.is_turning(&check.rule).then_some(id.backend),
        changed: (has_changed || has_other_result).then_some(id),
    }
}
