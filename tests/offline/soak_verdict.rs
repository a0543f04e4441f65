//! The soak's verdict, on made-up records: it passes what it should, and it can fail.

// The summary, which is not here, uses the rest.
#[allow(dead_code)]
#[path = "../tools/soak/record.rs"]
mod record;
#[path = "../tools/soak/verdict.rs"]
mod verdict;

use record::{Client, Fault, Outcome, Record, Victim, Visit};
use verdict::{Comparison, objections};

const BACKEND_KILLED: f64 = 100.0;
const RELAY_KILLED: f64 = 300.0;
const ALL_UP: f64 = 500.0;

/// A run in which both services served 900 clients.
fn good_run() -> Record {
    let fault = |victim, killed| Fault { victim, span: killed..killed + 25.0 };
    Record {
        clients: (0..900).map(|_| Client { balanced: served(ALL_UP), plain: served(ALL_UP) }).collect(),
        faults: vec![fault(Victim::OneBackend, BACKEND_KILLED), fault(Victim::Relay, RELAY_KILLED)],
        heap: vec![1.0, 1.2],
    }
}

fn served(came: f64) -> Visit {
    Visit { span: came..came + 0.3, outcome: Outcome::Served }
}

fn timed_out(came: f64) -> Visit {
    Visit { span: came..came + 60.0, outcome: Outcome::ServedOnReload }
}

fn broke(came: f64) -> Visit {
    Visit { span: came..came + 0.3, outcome: Outcome::ServedOnReload }
}

fn add(record: &mut Record, count: usize, came: f64, balanced: fn(f64) -> Visit, plain: fn(f64) -> Visit) {
    record.clients.extend((0..count).map(|_| Client { balanced: balanced(came), plain: plain(came) }));
}

#[track_caller]
fn assert_passes(record: &Record) {
    assert_eq!(objections(record), Vec::<String>::new());
}

#[track_caller]
fn assert_fails(record: &Record, reason: &str) {
    let objections = objections(record);
    assert!(objections.len() == 1 && objections[0].contains(reason), "{objections:?}");
}

#[test]
fn one_failure_with_every_relay_up_fails_whatever_the_plain_service_did() {
    for came in [ALL_UP, BACKEND_KILLED - 0.1, BACKEND_KILLED + 1.0] {
        let mut record = good_run();
        assert_passes(&record);
        add(&mut record, 1, came, timed_out, timed_out);
        assert_fails(&record, "with every relay up");
    }
}

#[test]
fn failures_with_a_relay_down_are_held_against_the_plain_services() {
    let mut record = good_run();
    add(&mut record, 20, RELAY_KILLED, timed_out, timed_out);
    add(&mut record, 6, RELAY_KILLED, timed_out, served);
    assert_passes(&record);
    add(&mut record, 1, RELAY_KILLED, timed_out, served);
    assert_fails(&record, "by 7 failures to 0");
    add(&mut record, 5, ALL_UP, served, timed_out);
    assert_fails(&record, "by 7 failures to 0");
    add(&mut record, 1, RELAY_KILLED, served, timed_out);
    assert_passes(&record);
    add(&mut record, 3, RELAY_KILLED, timed_out, served);
    assert_fails(&record, "by 10 failures to 1");
}

#[test]
fn visits_that_are_cut_off_count_too() {
    let mut record = good_run();
    add(&mut record, 4, RELAY_KILLED, timed_out, served);
    add(&mut record, 2, BACKEND_KILLED - 0.1, broke, served);
    assert_passes(&record);
    add(&mut record, 1, BACKEND_KILLED - 0.1, broke, served);
    assert_fails(&record, "by 7 failures to 0");

    let mut record = good_run();
    add(
        &mut record,
        1,
        BACKEND_KILLED - 0.1,
        |came| Visit { outcome: Outcome::Failed, ..broke(came) },
        served,
    );
    assert_fails(&record, "were not cut off");
}

#[test]
fn a_broken_plain_service_or_a_growing_heap_fails() {
    let mut record = good_run();
    add(&mut record, 400, RELAY_KILLED, timed_out, timed_out);
    assert_fails(&record, "no yardstick");
    assert_fails(&Record { heap: vec![1.0, 1.5], ..good_run() }, "heap grew");
    assert_fails(&Record { heap: vec![1.0], ..good_run() }, "too short");
}

#[test]
fn the_chance_is_that_of_a_fair_coin() {
    for (only_balanced, only_plain, expected) in
        [(0, 0, 1.0), (0, 5, 1.0), (7, 0, 1.0 / 128.0), (10, 1, 12.0 / 2048.0), (1001, 1000, 0.5)]
    {
        let chance = Comparison { only_balanced, only_plain }.chance();
        assert!((chance - expected).abs() < 1e-9, "{only_balanced} to {only_plain}: {chance}");
    }
}
