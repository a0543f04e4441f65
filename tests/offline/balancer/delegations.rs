//! Publishing with a delegation in place of the identity key.

use std::sync::Arc;

use onionbraid::crypto::{Calendar, FrontendKey};

use crate::support::synthetic;
use crate::world::World;

/// For the period that has just ended, the current one and `ahead` more.
fn delegate(world: &mut World, period_minutes: u64, ahead: u64) {
    let calendar = Calendar { period_minutes, offset_minutes: 720 };
    let current = calendar.period_at(world.true_time());
    let text =
        synthetic::identity(1_000_000).delegate(calendar, current - 1..=current + ahead, &mut rand::rng());
    world.edit(|service| service.key = Arc::new(FrontendKey::from_file_bytes(text.as_bytes()).unwrap()));
}

fn published_revision(world: &World) -> u64 {
    world.read(None).next().unwrap().unwrap().revision
}

#[test]
fn a_delegation_continues_the_keys_counter_without_a_refusal() {
    let mut with_key = World::steady(2);
    with_key.restart();
    with_key.run(2);

    let mut world = World::steady(2);
    delegate(&mut world, 1440, 30);
    world.restart();
    world.run(2);
    assert_eq!(published_revision(&world), published_revision(&with_key));
    assert_eq!(world.confirmed(), [8, 8]);
    assert_eq!(world.noticed("Rejected"), 0);
}

#[test]
fn it_warns_from_a_week_ahead_serves_to_the_end_and_takes_a_new_file_live() {
    let mut world = World::new(2);
    delegate(&mut world, 1440, 8);
    // It is nine hours to the end of the current period.
    world.run_hours(32, &[]);
    assert_eq!(world.noticed("DelegationEnding"), 0);
    for _ in 0..7 * 24 {
        world.run_hours(1, &[]);
        world.run(0);
        assert_eq!(world.listed(), [2, 2]);
    }
    assert!(world.status().ready);
    assert_eq!(world.noticed("DelegationEnding { days: 7"), 1);
    assert_eq!(world.noticed("DelegationEnding { days: 1"), 1);

    world.run_hours(1, &[]);
    world.run(60);
    assert!(!world.status().ready);
    assert_eq!(world.noticed("DelegationOver"), 1);
    world.forget();
    world.run_hours(4, &[]);
    assert!(world.uploads.is_empty());

    delegate(&mut world, 1440, 30);
    world.run(2);
    assert!(world.status().ready);
    assert_eq!(world.listed(), [2, 2]);
    assert_eq!(world.status().conditions, []);
}

#[test]
fn a_delegation_for_another_period_length_is_reported_as_that() {
    let mut world = World::new(2);
    delegate(&mut world, 8, 3000);
    world.run(60);
    assert_eq!(world.noticed("DelegationForOtherPeriods { file: 8, network: 1440 }"), 1);
    assert!(world.uploads.is_empty());
    assert!(!world.status().ready);
}

#[test]
fn a_withdrawal_outlasts_the_overrides_file_though_the_key_is_delegated_anew() {
    let mut world = World::steady(2);
    world.edit(|service| service.is_withdrawn = true);
    for _ in 0..2 {
        world.run(60);
        world.stop_daemon(0);
        delegate(&mut world, 1440, 3);
        world.edit(|service| (service.is_withdrawn, service.may_lack_overrides) = (false, true));
        world.restart();
        world.run(120);
        assert!(world.status().is_withdrawn);
        assert_eq!(world.listed(), [0, 0]);
    }
}
