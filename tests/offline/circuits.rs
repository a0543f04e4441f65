//! The model of tor's circuits, by which the tests on a slow network are judged.

use std::time::Duration;

use onionbraid::time::Moment;

use crate::support::circuits::{Circuits, Outcome, Profile};

const SLOW_PROFILES: [Profile; 2] = [Profile::Mild, Profile::Harsh];

fn at(seconds: u64) -> Moment {
    Moment(Duration::from_secs(seconds))
}

/// Requests so far apart that none has to wait for a slot.
fn one_by_one(profile: Profile, seed: u64, count: u64) -> Vec<Outcome> {
    let mut circuits = Circuits::new(profile, seed);
    (0..count).map(|number| circuits.request(at(100 * number))).collect()
}

fn all_at_once(profile: Profile, seed: u64, count: u64) -> Vec<Outcome> {
    let mut circuits = Circuits::new(profile, seed);
    (0..count).map(|_| circuits.request(at(0))).collect()
}

fn time_of(outcome: Outcome) -> Option<Duration> {
    match outcome {
        Outcome::Answered(time) | Outcome::Failed(time) => Some(time),
        Outcome::Silent => None,
    }
}

#[test]
fn the_fast_profiles_neither_lose_nor_queue() {
    assert_eq!(all_at_once(Profile::Instant, 0, 1000), [Outcome::Answered(Duration::ZERO); 1000]);
    assert_eq!(
        all_at_once(Profile::Loopback, 0, 1000),
        [Outcome::Answered(Duration::from_millis(200)); 1000]
    );
}

#[test]
fn the_seed_fixes_every_outcome() {
    assert_eq!(all_at_once(Profile::Mild, 1, 100), all_at_once(Profile::Mild, 1, 100));
    assert_ne!(all_at_once(Profile::Mild, 1, 100), all_at_once(Profile::Mild, 2, 100));
}

#[test]
fn times_are_log_normal_around_five_seconds_and_cut_to_2_and_90() {
    for profile in SLOW_PROFILES {
        let mut times: Vec<_> = one_by_one(profile, 0, 100_000).into_iter().filter_map(time_of).collect();
        times.sort();
        let quantile = |share: f64| times[(share * times.len() as f64) as usize].as_secs_f64();
        // These shares of a normal distribution lie below 0, 1 and 2 standard deviations.
        for (share, deviations) in [(0.5, 0.0), (0.8413, 1.0), (0.9772, 2.0)] {
            let expected = 5.0 * f64::exp(0.9 * deviations);
            assert!((quantile(share) / expected - 1.0).abs() < 0.03, "{} for {expected}", quantile(share));
        }
        assert_eq!(times.first(), Some(&Duration::from_secs(2)));
        assert_eq!(times.last(), Some(&Duration::from_secs(90)));
    }
}

#[test]
fn of_a_thousand_requests_75_fail_and_75_end_in_silence() {
    for profile in SLOW_PROFILES {
        let outcomes = one_by_one(profile, 0, 100_000);
        let failed = outcomes.iter().filter(|outcome| matches!(outcome, Outcome::Failed(_))).count();
        let silent = outcomes.iter().filter(|outcome| **outcome == Outcome::Silent).count();
        assert!((7200..7800).contains(&failed), "{failed}");
        assert!((7200..7800).contains(&silent), "{silent}");
    }
}

/// How long each of 300 requests that come at once waits for its slot. A silent one does not show that.
fn waits(profile: Profile, seed: u64) -> Vec<Option<Duration>> {
    // One seed draws the same times whether or not requests wait, so the difference is each one's wait.
    let alone = one_by_one(profile, seed, 300).into_iter().map(time_of);
    let queued = all_at_once(profile, seed, 300).into_iter().map(time_of);
    alone.zip(queued).map(|(alone, queued)| Some(queued? - alone?)).collect()
}

#[test]
fn thirty_two_requests_start_at_once_and_the_others_in_the_order_of_their_coming() {
    // The first slot is free again after the shortest time, or after a quarter of it.
    for (profile, first_free) in [(Profile::Harsh, 2.0), (Profile::Mild, 0.5)] {
        let mut waits_of_the_33rd = Vec::new();
        for seed in 0..10 {
            let waits = waits(profile, seed);
            assert!(waits[..32].iter().flatten().all(Duration::is_zero));
            assert!(waits.iter().flatten().is_sorted());
            waits_of_the_33rd.extend(waits[32]);
        }
        assert_eq!(waits_of_the_33rd.into_iter().min(), Some(Duration::from_secs_f64(first_free)));
    }
}

#[test]
fn a_request_fails_after_120_seconds_in_the_queue_and_takes_no_slot() {
    let mut circuits = Circuits::new(Profile::Harsh, 0);
    let outcomes: Vec<_> = (0..2000).map(|_| circuits.request(at(0))).collect();
    let served = 2000 - circuits.counts.expired_in_queue;
    assert!(outcomes[served..].iter().all(|outcome| *outcome == Outcome::Failed(Duration::from_secs(120))));
    assert!((119.0..=120.0).contains(&circuits.counts.longest_wait.as_secs_f64()));

    // All that were served have left their slots 90 s later, so the next 32 cannot have to wait for the others.
    circuits.counts.longest_wait = Duration::ZERO;
    for _ in 0..32 {
        circuits.request(at(210));
    }
    assert_eq!(circuits.counts.longest_wait, Duration::ZERO);
    assert_eq!(circuits.counts.expired_in_queue, 2000 - served);
}

#[test]
fn the_mild_profile_gets_through_four_times_as_many_requests_as_the_harsh() {
    let [mild, harsh] = SLOW_PROFILES.map(|profile| {
        let mut circuits = Circuits::new(profile, 0);
        // 30 a second for an hour is more than either can take.
        for number in 0..30 * 3600 {
            circuits.request(at(number / 30));
        }
        (circuits.counts.requests - circuits.counts.expired_in_queue) as f64 / (3600.0 + 120.0)
    });
    // The mean time of a request is about 7.6 s.
    assert!((harsh / (32.0 / 7.6) - 1.0).abs() < 0.03, "{harsh} a second");
    assert!((mild / harsh - 4.0).abs() < 0.15, "{mild} against {harsh} a second");
}

#[test]
fn a_probe_on_an_open_circuit_takes_half_a_second_to_one_and_a_half() {
    let mut circuits = Circuits::new(Profile::Mild, 0);
    let mut times: Vec<_> = (0..10_000).map(|_| circuits.probe_time().as_millis()).collect();
    times.sort();
    assert_eq!(times[0], 500);
    assert!((970..1030).contains(&times[5000]));
    assert_eq!(times[9999], 1500);
    assert_eq!(circuits.counts.requests, 0);
}
