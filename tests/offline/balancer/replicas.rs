//! Other publishers of the same address, and audits of what HSDirs hold.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use onionbraid::crypto::FrontendKey;
use onionbraid::descriptor::{Audience, Listing};

use crate::support::circuits::Profile;
use crate::support::synthetic;
use crate::world::{Document, Fault, Setup, World, service};

/// A descriptor for the current period that no daemon has made.
fn foreign_descriptor(world: &World, key: &FrontendKey, listing: Listing, revision: u64) -> Rc<Document> {
    let rng = &mut rand::rng();
    let signer = synthetic::signer(key, Audience::Everyone, world.current_period(), world.true_time(), rng);
    Document::new(signer.build(&listing, revision, rng), listing)
}

fn make_hsdirs_forget_the_frontend(world: &mut World) {
    for ring in 0..2 {
        world.hsdirs.forget(&world.responsible(ring).blinded);
    }
}

#[test]
fn replicas_settle_whoever_is_ahead_and_upload_nothing_until_something_changes() {
    for (backends, delay) in [(3, 0), (3, 100), (40, 0), (40, 100)] {
        let mut world = World::new(backends);
        world.run(delay);
        world.add_replica(&world.settings.clone());
        for _ in 0..2 {
            world.run(400);
            world.forget();
            world.run(1200);
            assert_eq!(world.uploads.len(), 0, "{backends} backends, {delay} s apart");
            for host in 0..2 {
                let periods = world.snapshot(host).services.remove(0).periods;
                assert_eq!(Vec::from_iter(periods.iter().map(|period| period.confirmed)), [8, 8]);
            }
            let revisions: BTreeSet<_> =
                world.read(None).map(|descriptor| descriptor.unwrap().revision).collect();
            assert_eq!(revisions.len(), 1);
            assert!(world.shares().iter().all(|share| *share > 0.0));
            world.restart_backend(0);
        }
    }
}

#[test]
fn a_refused_upload_counts_as_delivered_if_the_hsdir_lists_the_same() {
    let mut world = World::new(3);
    world.hosts[0].skew = 3000;
    world.run(10);
    let behind = world.add_replica(&world.settings.clone());
    world.run(10);
    world.forget();
    world.edit(|service| service.backends.truncate(2));
    world.run(5);
    assert_eq!(world.upload_times(&world.responsible_now().blinded).len(), 2, "one from each");
    assert_eq!(world.frontend_fetches.len(), 8, "one after each refusal");
    let status = world.snapshot(behind).services.remove(0);
    assert!(status.ready);
    assert_eq!(status.periods[world.view().current].confirmed, 8);
}

#[test]
fn replicas_that_disagree_keep_to_the_rate_limit_and_the_survivor_prevails() {
    let mut world = World::steady(4);
    let mut other_settings = world.settings.clone();
    other_settings.services[0] = service(0, &world.backends[..2]);
    let replica = world.add_replica(&other_settings);
    world.run(3000);
    let responsible = world.responsible_now();
    let to_one_hsdir = world.uploads.iter().filter(|upload| {
        upload.document.blinded == responsible.blinded && upload.hsdirs.contains(&responsible.hsdirs[0])
    });
    assert!((2..=2 * 3000 / 30).contains(&to_one_hsdir.count()));
    assert!(world.noticed("Overwritten") > 0);

    world.run_until(3000, |world| world.listed() == [2, 2, 0, 0]);
    world.stop_daemon(replica);
    world.run_until(20 * 60, |world| world.listed() == [2, 2, 2, 2]);
}

#[test]
fn a_plain_tors_descriptor_is_taken_over_at_once_however_high_its_counter() {
    let mut world = World::new(3);
    let listing = Listing { points: (0..3).map(synthetic::point).collect(), ..Listing::default() };
    let plain = foreign_descriptor(&world, &world.settings.services[0].key, listing, 1 << 50);
    for hsdir in world.responsible_now().hsdirs {
        assert!(world.hsdirs.offer(hsdir, &plain, world.true_time()));
    }
    world.run(2);
    assert_eq!(world.listed(), [2, 2, 2]);
    assert_eq!(world.confirmed(), [8, 8]);
}

#[test]
fn when_the_old_tor_uploads_once_more_after_a_takeover_ours_is_back_within_two_minutes() {
    for profile in [Profile::Loopback, Profile::Mild] {
        for (seed, delay) in (0..).zip((20..840).step_by(41)) {
            let mut world = World::with(Setup { profile, seed, ..Setup::default() });
            world.run_until(120, |world| world.listing().is_some());
            world.run(delay);
            let listing = Listing { points: (0..3).map(synthetic::point).collect(), ..Listing::default() };
            let plain = foreign_descriptor(&world, &world.settings.services[0].key, listing, 1 << 50);
            for hsdir in world.responsible_now().hsdirs {
                assert!(world.hsdirs.offer(hsdir, &plain, world.true_time()));
            }
            // On loopback every HSDir has it by then. Elsewhere some uploads are lost, and have to be repeated.
            let enough = if profile == Profile::Loopback { 6 } else { 4 };
            world.run_until(120, |world| {
                let held = world.fetchable(world.frontend(), world.view());
                held.iter().filter(|document| document.revision > plain.revision).count() >= enough
            });
        }
    }
}

#[test]
fn a_replica_that_has_seen_every_backend_restart_is_not_overwritten_with_dead_points() {
    let mut world = World::new(2);
    world.settings.refresh_interval = Some(Duration::from_mins(30));
    world.restart();
    world.run(60);
    world.restart_backend(0);
    world.restart_backend(1);
    world.forget();
    world.add_replica(&world.settings.clone());
    world.run(600);
    let mut points = world.uploads.iter().flat_map(|upload| &upload.document.listing.points);
    assert!(points.all(|point| world.is_live(point)));
    assert!(world.uploads.iter().any(|upload| upload.host == 0));
}

#[test]
fn what_an_hsdir_makes_up_does_not_move_the_counter() {
    let mut world = World::steady(2);
    let forged = foreign_descriptor(&world, &synthetic::key(77), Listing::default(), u64::MAX - 1);
    let responsible = world.responsible_now();
    let hostile = responsible.hsdirs[0];
    world.hsdirs.put(hostile, responsible.blinded, &forged, world.true_time());
    world.edit(|service| service.backends.truncate(1));
    world.run(120);
    assert!(world.frontend_fetches.iter().any(|fetch| fetch.hsdir == hostile));
    assert!(world.uploads.iter().all(|upload| upload.document.revision < 1 << 40));
    assert_eq!(world.confirmed()[world.view().current], 7);
}

#[test]
fn hsdirs_that_have_forgotten_get_the_descriptor_again() {
    let mut world = World::steady(2);
    make_hsdirs_forget_the_frontend(&mut world);
    world.run_until(15 * 60, |world| world.read(None).count() == 6);
    world.run(1);
    assert_eq!(world.noticed("Lost"), 2);
}

#[test]
fn silent_hsdirs_do_not_hide_that_the_others_have_forgotten() {
    for answering in 0..6 {
        let mut world = World::steady(2);
        make_hsdirs_forget_the_frontend(&mut world);
        let mut silent = world.fetch_set(world.frontend());
        silent.remove(answering);
        world.hsdir_faults = silent.into_iter().map(|hsdir| (hsdir, Fault::Silent)).collect();
        world.run_until(15 * 60 + 5 * 80, |world| world.listing().is_some());
    }
}
