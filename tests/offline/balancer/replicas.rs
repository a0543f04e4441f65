use std::collections::BTreeSet;

use onionbraid::descriptor::{Audience, Listing};

use crate::support::synthetic;
use crate::world::{Fault, World, service};

#[test]
fn replicas_settle_whoever_is_ahead_and_upload_nothing_until_something_changes() {
    for (backends, delay) in [(3, 0), (3, 100), (40, 0), (40, 100)] {
        let mut world = World::new(backends);
        world.run(delay);
        world.start(&world.settings.clone());
        for _ in 0..2 {
            world.run(400);
            world.forget();
            world.run(1200);
            assert_eq!(world.uploads.len(), 0, "{backends} backends, {delay} s apart");
            for balancer in world.balancers.values() {
                let periods = balancer.snapshot(world.now()).services.remove(0).periods;
                assert_eq!(Vec::from_iter(periods.iter().map(|period| period.confirmed)), [8, 8]);
            }
            assert_eq!(BTreeSet::from_iter(world.read(None).map(|page| page.unwrap().revision)).len(), 1);
            assert!(world.shares().iter().all(|share| *share > 0.0));
            world.restart_backend(0);
        }
    }
}

#[test]
fn a_refused_upload_counts_as_delivered_if_the_hsdir_lists_the_same() {
    let mut world = World::new(3);
    world.skew = 3000;
    world.run(10);
    world.skew = 0;
    world.restart();
    world.forget();
    world.run(5);
    let (blinded, _) = world.responsible(world.view.current);
    assert_eq!((world.upload_times(&blinded).len(), world.looks.len()), (1, 8));
    assert!(world.status().ready && world.confirmed()[world.view.current] == 8);
}

#[test]
fn replicas_that_disagree_keep_to_the_rate_limit_and_the_survivor_prevails() {
    let mut world = World::steady(4);
    let mut other = world.settings.clone();
    other.services[0] = service(0, &world.backends[..2]);
    let replica = world.start(&other);
    world.run(3000);
    let (blinded, hsdirs) = world.responsible(world.view.current);
    let to_one = world.uploads.iter().filter(|(_, upload)| {
        synthetic::blinded_id(&upload.text) == blinded && upload.hsdirs.contains(&hsdirs[0])
    });
    assert!((2..=2 * 3000 / 30).contains(&to_one.count()));
    assert!(world.noticed("Overwritten") > 0);

    world.run_until(3000, |world| world.listed() == [2, 2, 0, 0]);
    world.balancers.remove(&replica);
    world.run_until(20 * 60, |world| world.listed() == [2, 2, 2, 2]);
}

#[test]
fn a_plain_tors_descriptor_is_taken_over_at_once_however_high_its_counter() {
    let mut world = World::new(3);
    let (period, rng) = (world.view.current_ring().slot.period, &mut rand::rng());
    let listing = Listing { points: (0..3).map(synthetic::point).collect(), ..Listing::default() };
    let signer = synthetic::signer(
        &world.settings.services[0].key,
        Audience::Everyone,
        period,
        world.true_time(),
        rng,
    );
    let text = signer.build(&listing, 1 << 50, rng).into();
    for hsdir in world.responsible(world.view.current).1 {
        world.stores.offer(hsdir, &text);
    }
    world.run(2);
    assert_eq!((world.listed(), world.confirmed()), (vec![2, 2, 2], vec![8, 8]));
}

#[test]
fn what_an_hsdir_makes_up_does_not_move_the_counter() {
    let mut world = World::steady(2);
    let (period, rng) = (world.view.current_ring().slot.period, &mut rand::rng());
    let forged = synthetic::signer(&synthetic::key(77), Audience::Everyone, period, world.true_time(), rng);
    let (blinded, hsdirs) = world.responsible(world.view.current);
    world.stores.0.insert((blinded, hsdirs[0]), forged.build(&Listing::default(), u64::MAX - 1, rng).into());
    world.edit(|service| service.backends.truncate(1));
    world.run(120);
    assert!(world.looks.contains(&hsdirs[0]));
    assert!(world.uploads.iter().all(|(_, upload)| synthetic::revision(&upload.text) < 1 << 40));
    assert_eq!(world.confirmed()[world.view.current], 7);
}

#[test]
fn hsdirs_that_have_forgotten_get_the_descriptor_again() {
    let mut world = World::steady(2);
    world.stores.0.clear();
    world.run_until(15 * 60, |world| world.read(None).count() == 6);
    world.run(1);
    assert_eq!(world.noticed("Lost"), 2);
}

#[test]
fn silent_hsdirs_do_not_hide_that_the_others_have_forgotten() {
    for answering in 0..6 {
        let mut world = World::steady(2);
        world.stores.0.clear();
        let mut hsdirs = world.fetch_set(world.frontend());
        hsdirs.remove(answering);
        world.hsdir_faults = hsdirs.into_iter().map(|hsdir| (hsdir, Fault::Silent)).collect();
        world.run_until(15 * 60 + 5 * 80, |world| world.listing().is_some());
    }
}
