use std::collections::BTreeSet;

use onionbraid::balancer::{Input, TorStatus};
use onionbraid::directory::{Directory, NetworkKind};

use crate::support::synthetic::{self, Relay};
use crate::world::{Fault, World, service};

#[test]
fn both_periods_go_to_exactly_their_hsdirs_as_soon_as_all_have_answered() {
    let mut world = World::new(3);
    world.run(1);
    assert_eq!((world.listed(), world.uploads.len(), world.noticed("Published")), (vec![2, 2, 2], 2, 2));
    for (blinded, hsdirs) in [0, 1].map(|ring| world.responsible(ring)) {
        assert_eq!(BTreeSet::from_iter(world.stores.holders(&blinded)), BTreeSet::from_iter(hsdirs));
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
        assert!((world.uploads[0].0 - first_upload).abs() < 0.01, "{}", world.uploads[0].0);
        assert_eq!(world.listed(), [2, 2, 0]);
    }
}

#[test]
fn a_new_revision_is_no_change_but_a_new_key_on_the_same_relay_is() {
    let mut world = World::steady(1);
    let now = world.true_time();
    world.backends[0].renew(now);
    world.backends[0].listing.points.reverse();
    world.run(200);
    assert!(world.uploads.is_empty());

    world.backends[0].renew(now);
    world.backends[0].listing.points[0].auth_key = [9; 32];
    let seen = world.run_to_fetch_of(0);
    world.run(3);
    assert!(world.uploads[0].0 - seen < 2.0);
    assert_eq!(world.listed(), [3]);
}

#[test]
fn constant_churn_is_held_to_a_round_per_30_seconds_and_the_last_change_gets_out() {
    let mut world = World::steady(10);
    for _ in 0..600 {
        (0..10).for_each(|index| world.restart_backend(index));
        world.run(1);
    }
    let rounds = world.upload_times(&world.responsible(0).0).len();
    assert!((18..=22).contains(&rounds), "{rounds}");
    world.run(100);
    assert_eq!(world.listed(), [2; 10]);
}

#[test]
fn only_a_newly_responsible_hsdir_gets_an_upload() {
    let mut world = World::steady(2);
    world.vote();
    world.run(5);
    assert!(world.uploads.is_empty());

    let before = [0, 1].map(|ring| world.responsible(ring).1);
    let leaving = *before[0].iter().find(|hsdir| !before[1].contains(hsdir)).unwrap();
    world.relays.all.retain(|relay| relay.id != leaving);
    world.vote();
    world.run(1);
    let new: Vec<_> = world.responsible(0).1.into_iter().filter(|hsdir| !before[0].contains(hsdir)).collect();
    assert_eq!(world.uploads.iter().map(|(_, upload)| &upload.hsdirs).collect::<Vec<_>>(), [&new]);
}

#[test]
fn over_three_days_both_descriptors_are_always_current_and_renewed_in_time() {
    let mut world = World::steady(2);
    let mut keys = BTreeSet::new();
    for _ in 0..72 {
        world.run_hours(1, &[]);
        world.run(1);
        assert_eq!((world.listed(), world.confirmed()), (vec![2, 2], vec![8, 8]));
        keys.extend([0, 1].map(|ring| world.responsible(ring).0));
    }
    assert_eq!((keys.len(), world.noticed("Rejected"), world.noticed("NewPeriod")), (5, 0, 3));
    for key in &keys {
        let times = world.upload_times(key);
        assert!(times.windows(2).all(|pair| (3600.0..=7200.0).contains(&(pair[1] - pair[0]))), "{times:?}");
    }
}

#[test]
fn a_consensus_serves_for_a_day_past_its_end_and_no_longer() {
    let mut world = World::steady(1);
    for hour in 1..=26 {
        let now = world.true_time();
        world.backends[0].renew(now);
        world.run(3600);
        assert!(world.status().ready, "hour {hour}");
    }
    world.run(3600);
    assert_eq!(
        (world.balancers[&1].snapshot(world.now()).tor, world.noticed("ConsensusUnusable")),
        (TorStatus::Outdated, 1)
    );
    world.forget();
    world.run(3 * 3600);
    assert!(world.fetches.is_empty() && world.uploads.is_empty() && !world.status().ready);
    world.vote();
    world.run(5);
    assert_eq!((world.listed(), world.confirmed()), (vec![3], vec![8, 8]));
}

#[test]
fn revisions_rise_even_if_the_clock_goes_back() {
    let mut world = World::steady(1);
    world.skew = -7200;
    world.restart_backend(0);
    world.run(70);
    assert_eq!((world.listed(), world.noticed("Rejected")), (vec![3], 0));
}

#[test]
fn what_was_delivered_under_a_slow_clock_is_renewed_when_that_is_put_right() {
    let mut world = World::steady(1);
    world.hsdir_faults.extend(world.responsible(1).1.into_iter().map(|hsdir| (hsdir, Fault::Silent)));
    world.restart();
    world.run(30);
    world.skew = -5 * 3600;
    world.hsdir_faults.clear();
    world.run(300);
    assert_eq!(world.confirmed(), [8, 8]);
    world.skew = 0;
    world.run(16 * 60);
    assert_eq!(world.confirmed(), [8, 8]);
}

#[test]
fn a_restarted_daemon_carries_on_the_counter() {
    let mut world = World::steady(1);
    world.restart();
    world.run(1);
    assert_eq!((world.confirmed(), world.noticed("Rejected")), (vec![8, 8], 0));
    // 2026-01-01 03:05:00 is this many seconds into the first descriptor's run and the second's.
    let mut counter = world.settings.services[0].key.revision_counter();
    let revisions: Vec<_> =
        world.uploads.iter().map(|(_, upload)| synthetic::revision(&upload.text)).collect();
    assert_eq!(revisions, [counter.at(97_500), counter.at(11_100)]);
}

#[test]
fn after_a_lost_connection_it_refetches_and_uploads_only_what_changed() {
    let mut world = World::steady(3);
    world.disconnect();
    world.run(600);
    assert!(world.fetches.is_empty() && world.status().ready);
    world.tell(Input::Network(world.view.clone()));
    world.run(20);
    assert_eq!((world.fetches.len(), world.uploads.len()), (3, 0));
}

#[test]
fn after_a_long_outage_the_first_backend_to_answer_does_not_get_everyone() {
    let mut world = World::steady(3);
    world.disconnect();
    world.run(4 * 3600);
    (0..3).for_each(|index| world.restart_backend(index));
    world.backend_faults.insert(2, Fault::Silent);
    world.vote();
    world.run(5);
    assert!(world.uploads.is_empty());
    world.backend_faults.clear();
    world.run(5);
    assert_eq!((world.listed(), world.uploads.len()), (vec![2, 2, 2], 2));
}

#[test]
fn flow_control_follows_the_consensus() {
    let mut world = World::steady(2);
    world.relays.params = "cc_sendme_inc=32".to_owned();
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
        assert_eq!(world.listed(), (0..4).map(|index| if index < count { 2 } else { 0 }).collect::<Vec<_>>());
        assert!(world.fetches.len() <= 2, "what is known is kept");
    }
}

#[test]
fn an_emptied_list_never_empties_the_descriptor() {
    let mut world = World::steady(2);
    std::sync::Arc::make_mut(&mut world.settings.services[0]).backends.clear();
    world.reload();
    world.run_hours(3, &[]);
    assert_eq!((world.uploads.len(), world.fetches.len(), world.noticed("NoBackends")), (0, 0, 1));
    world.settings.services[0] = service(0, &world.backends);
    world.reload();
    world.run(2);
    assert_eq!(world.confirmed(), [8, 8]);
}

#[test]
fn dead_points_do_not_go_out_while_a_new_backend_is_being_fetched() {
    let mut world = World::new(3);
    std::sync::Arc::make_mut(&mut world.settings.services[0]).backends.pop();
    world.reload();
    world.run_hours(3, &[0]);
    std::sync::Arc::make_mut(&mut world.settings.services[0]).backends[1] =
        world.backends[2].address().into();
    world.backend_faults.insert(2, Fault::Silent);
    world.reload();
    world.run(5);
    assert_eq!(world.listed(), [0, 3, 0]);
    world.backend_faults.clear();
    world.run(5);
    assert_eq!(world.listed(), [0, 0, 3]);
}

#[test]
fn descriptors_that_ran_out_while_the_machine_slept_are_renewed() {
    let mut world = World::steady(1);
    world.skew = 4 * 3600;
    assert!(!world.status().ready);
    world.run(70);
    assert_eq!(world.confirmed(), [8, 8]);
}

#[test]
fn rings_that_are_kept_up_equal_rings_that_are_made_anew() {
    let (mut relays, mut directory) = (World::new(0).relays, Directory::default());
    for hour in 0..60 {
        relays.valid_after.0 += 3600;
        relays.all[hour] = Relay::new(1000 + hour as u64);
        // The same relay, with another Ed25519 identity.
        relays.all[100 + hour].microdesc = Relay::new(2000 + hour as u64).microdesc;
        synthetic::update(
            &mut directory,
            &relays.consensus(),
            relays.all.iter().map(|relay| relay.microdesc.as_str()),
        );
        assert_eq!(directory.view(NetworkKind::Public).unwrap().rings, relays.view().rings);
    }
}
