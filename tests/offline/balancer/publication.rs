//! When a service's descriptors are published, and to which HSDirs.

use std::collections::BTreeSet;

use onionbraid::balancer::TorStatus;
use onionbraid::crypto::CounterKind;
use onionbraid::directory::{Directory, NetworkKind};

use crate::support::synthetic::{self, Relay};
use crate::world::{Fault, World, service};

#[test]
fn both_periods_go_to_exactly_their_hsdirs_as_soon_as_all_have_answered() {
    let mut world = World::new(3);
    world.run(1);
    assert_eq!(world.listed(), [2, 2, 2]);
    assert_eq!(world.uploads.len(), 2);
    assert_eq!(world.noticed("Published"), 2);
    for ring in 0..2 {
        let responsible = world.responsible(ring);
        let holders = world.hsdirs.holders(&responsible.blinded, world.true_time());
        assert_eq!(holders, BTreeSet::from_iter(responsible.hsdirs));
    }
    assert_eq!(world.listing().unwrap().flow_control, Some(31));
    assert!(world.status().ready);
}

#[test]
fn a_slow_backend_is_awaited_for_15_seconds_and_a_missing_one_not_at_all() {
    for (fault, first_upload) in [(Fault::Silent, 15.2), (Fault::Refuses, 1.2)] {
        let mut world = World::new(3);
        world.backend_faults.insert(2, fault);
        world.run(20);
        assert!((world.uploads[0].at - first_upload).abs() < 0.01, "{}", world.uploads[0].at);
        assert_eq!(world.listed(), [2, 2, 0]);
    }
}

#[test]
fn a_new_revision_is_no_change_but_a_new_key_on_the_same_relay_is() {
    let mut world = World::steady(1);
    world.edit_points(0, |points| points.reverse());
    world.run(200);
    assert!(world.uploads.is_empty());

    world.edit_points(0, |points| points[0].auth_key = [9; 32]);
    let seen = world.run_to_fetch_of(0);
    world.run(3);
    assert!(world.uploads[0].at - seen < 2.0);
    assert_eq!(world.listed(), [3]);
}

#[test]
fn constant_churn_is_held_to_an_upload_per_30_seconds_and_the_last_change_gets_out() {
    let mut world = World::steady(8);
    for _ in 0..600 {
        for index in 0..8 {
            world.restart_backend(index);
        }
        world.run(1);
    }
    let uploads = world.upload_times(&world.responsible(0).blinded).len();
    assert!((18..=22).contains(&uploads), "{uploads}");
    world.run(100);
    assert_eq!(world.listed(), [1; 8]);
}

#[test]
fn only_a_newly_responsible_hsdir_gets_an_upload() {
    let mut world = World::steady(2);
    world.vote();
    world.run(5);
    assert!(world.uploads.is_empty());

    let first = world.responsible(0).hsdirs;
    let second = world.responsible(1).hsdirs;
    let leaving = *first.iter().find(|hsdir| !second.contains(hsdir)).unwrap();
    world.authorities.relays.all.retain(|relay| relay.id != leaving);
    world.vote();
    world.run(1);
    let mut new = world.responsible(0).hsdirs;
    new.retain(|hsdir| !first.contains(hsdir));
    assert_eq!(world.uploads.len(), 1);
    assert_eq!(world.uploads[0].hsdirs, new);
}

#[test]
fn over_three_days_both_descriptors_are_always_current_and_renewed_in_time() {
    let mut world = World::steady(2);
    let mut blinded_keys = BTreeSet::new();
    let mut period_changes = Vec::new();
    for _ in 0..72 {
        let period = world.current_period();
        world.run_hours(1, &[]);
        if world.current_period() != period {
            period_changes.push(world.seconds());
        }
        world.run(2);
        assert_eq!(world.listed(), [2, 2]);
        assert_eq!(world.confirmed(), [8, 8]);
        blinded_keys.insert(world.responsible(0).blinded);
        blinded_keys.insert(world.responsible(1).blinded);
    }
    assert_eq!(blinded_keys.len(), 5);
    assert_eq!(world.noticed("Rejected"), 0);
    assert_eq!(world.noticed("NewPeriod"), 3);

    // Backends have other points for each period, so a change of period brings an upload ahead of its time.
    let follows_a_period_change =
        |at: f64| period_changes.iter().any(|change| (0.0..2.0).contains(&(at - change)));
    for blinded in &blinded_keys {
        let times = world.upload_times(blinded);
        for pair in times.windows(2) {
            let gap = pair[1] - pair[0];
            assert!(gap <= 7200.0, "{times:?}");
            assert!(gap >= 3600.0 || follows_a_period_change(pair[1]), "{times:?}");
        }
    }
}

#[test]
fn a_consensus_serves_for_a_day_past_its_end_and_no_longer() {
    let mut world = World::steady(1);
    for hour in 1..=26 {
        world.renew_backend(0);
        world.run(3600);
        assert!(world.status().ready, "hour {hour}");
    }
    world.run(3600);
    assert_eq!(world.snapshot(0).tor, TorStatus::Outdated);
    assert_eq!(world.noticed("ConsensusUnusable"), 1);

    world.forget();
    world.run(3 * 3600);
    assert!(world.fetches.is_empty());
    assert!(world.uploads.is_empty());
    assert!(!world.status().ready);

    world.vote();
    world.run(5);
    assert_eq!(world.listed(), [3]);
    assert_eq!(world.confirmed(), [8, 8]);
}

#[test]
fn revisions_rise_even_if_the_clock_goes_back() {
    let mut world = World::steady(1);
    world.hosts[0].skew = -7200;
    world.restart_backend(0);
    world.run(70);
    assert_eq!(world.listed(), [3]);
    assert_eq!(world.noticed("Rejected"), 0);
}

#[test]
fn a_restarted_daemon_overtakes_what_a_fast_clock_left_in_the_period_that_it_cannot_fetch() {
    let mut world = World::steady(1);
    world.hosts[0].skew = 20 * 3600;
    world.restart_backend(0);
    world.run(70);
    world.hosts[0].skew = 0;
    world.restart();
    world.run(120);
    assert_eq!(world.confirmed().iter().sum::<usize>(), 8);

    world.run(480);
    assert_eq!(world.confirmed(), [8, 8]);
}

#[test]
fn what_was_delivered_under_a_slow_clock_is_renewed_when_that_is_put_right() {
    let mut world = World::steady(1);
    for hsdir in world.responsible(1).hsdirs {
        world.hsdir_faults.insert(hsdir, Fault::Silent);
    }
    world.restart();
    world.run(30);
    world.hosts[0].skew = -5 * 3600;
    world.hsdir_faults.clear();
    world.run(300);
    assert_eq!(world.confirmed(), [8, 8]);

    world.hosts[0].skew = 0;
    world.run(16 * 60);
    assert_eq!(world.confirmed(), [8, 8]);
}

#[test]
fn a_restarted_daemon_carries_on_the_counter() {
    let mut world = World::steady(1);
    world.restart();
    world.run(1);
    assert_eq!(world.confirmed(), [8, 8]);
    assert_eq!(world.noticed("Rejected"), 0);

    // 2026-01-01 03:05:00 is this many seconds into the first descriptor's run and the second's.
    let key = &world.settings.services[0].key;
    let counter = |ring: usize| key.counter_of_kind(CounterKind::Tor, world.view().rings[ring].slot.period);
    let revisions: Vec<_> = world.uploads.iter().map(|upload| upload.document.revision).collect();
    assert_eq!(revisions, [counter(0).at(97_500), counter(1).at(11_100)]);
}

#[test]
fn after_a_lost_connection_it_refetches_and_uploads_only_what_changed() {
    let mut world = World::steady(3);
    world.disconnect(0);
    world.run(600);
    assert!(world.fetches.is_empty());
    assert!(world.status().ready);

    world.connect(0);
    world.run(20);
    assert_eq!(world.fetches.len(), 3);
    assert!(world.uploads.is_empty());
}

#[test]
fn after_a_long_outage_the_first_backend_to_answer_does_not_get_everyone() {
    let mut world = World::steady(3);
    world.disconnect(0);
    world.run(4 * 3600);
    for index in 0..3 {
        world.restart_backend(index);
    }
    world.backend_faults.insert(2, Fault::Silent);
    world.vote();
    world.run(5);
    assert!(world.uploads.is_empty());

    world.backend_faults.clear();
    world.run(5);
    assert_eq!(world.listed(), [2, 2, 2]);
    assert_eq!(world.uploads.len(), 2);
}

#[test]
fn flow_control_follows_the_consensus() {
    let mut world = World::steady(2);
    world.authorities.relays.params = "cc_sendme_inc=32".to_owned();
    world.vote();
    world.run(2);
    assert_eq!(world.listing().unwrap().flow_control, None);
}

#[test]
fn backends_added_and_removed_in_a_row_each_go_out_within_two_seconds() {
    let mut world = World::new(4);
    for count in [2, 3, 4, 3, 2] {
        world.forget();
        world.settings.services[0] = service(0, &world.backends[..count]);
        world.reload();
        world.run(2);
        let mut expected = [0; 4];
        expected[..count].fill(2);
        assert_eq!(world.listed(), expected);
        assert!(world.fetches.len() <= 2, "what is known is kept");
    }
}

#[test]
fn an_emptied_list_never_empties_the_descriptor() {
    let mut world = World::steady(2);
    world.edit(|service| service.backends.clear());
    world.run_hours(3, &[]);
    assert!(world.uploads.is_empty());
    assert!(world.fetches.is_empty());
    assert_eq!(world.noticed("NoBackends"), 1);

    world.settings.services[0] = service(0, &world.backends);
    world.reload();
    world.run(2);
    assert_eq!(world.confirmed(), [8, 8]);
}

#[test]
fn dead_points_do_not_go_out_while_a_new_backend_is_being_fetched() {
    let mut world = World::new(3);
    world.edit(|service| service.backends.truncate(2));
    world.run_hours(3, &[0]);
    let newcomer = world.backends[2].address();
    world.backend_faults.insert(2, Fault::Silent);
    world.edit(|service| service.backends[1] = newcomer.into());
    world.run(5);
    assert_eq!(world.listed(), [0, 3, 0]);

    world.backend_faults.clear();
    world.run(5);
    assert_eq!(world.listed(), [0, 0, 3]);
}

#[test]
fn descriptors_that_ran_out_while_the_machine_slept_are_renewed() {
    let mut world = World::steady(1);
    world.hosts[0].skew = 4 * 3600;
    assert!(!world.status().ready);
    world.run(70);
    assert_eq!(world.confirmed(), [8, 8]);
}

#[test]
fn rings_that_are_kept_up_equal_rings_that_are_made_anew() {
    let mut relays = World::new(0).authorities.relays;
    let mut directory = Directory::default();
    for hour in 0..60 {
        relays.valid_after.0 += 3600;
        relays.all[hour] = Relay::new(1000 + hour as u64);
        // The same relay, with another Ed25519 identity.
        relays.all[100 + hour].microdesc = Relay::new(2000 + hour as u64).microdesc;
        let microdescs = relays.all.iter().map(|relay| relay.microdesc.as_str());
        synthetic::update(&mut directory, &relays.consensus(), microdescs);
        assert_eq!(directory.view(NetworkKind::Public).unwrap().rings, relays.view().rings);
    }
}
