//! Each backend's share of new visitors: weights, draining, and distinct descriptors for large fleets.

use std::collections::BTreeSet;

use onionbraid::config::AdminState;
use onionbraid::descriptor::{DescriptorReader, IntroPoint};

use crate::support::recorded::Sample;
use crate::support::synthetic;
use crate::world::{Fault, World};

fn is_within_a_tenth(share: f64, target: f64) -> bool {
    (share / target - 1.0).abs() <= 0.1
}

/// The different revisions that clients can fetch.
fn revisions(world: &World) -> BTreeSet<u64> {
    world.read(None).map(|descriptor| descriptor.unwrap().revision).collect()
}

#[test]
fn the_six_hsdirs_that_clients_ask_cover_up_to_120_backends_under_one_revision() {
    for count in [9, 21, 48, 49, 120] {
        let world = World::steady(count);
        let fetched: Vec<_> = world.read(None).map(Result::unwrap).collect();
        assert_eq!(fetched.len(), 6);
        assert_eq!(revisions(&world).len(), 1);
        let shares = world.shares();
        assert!(shares.iter().all(|share| is_within_a_tenth(*share, 1.0 / count as f64)), "{shares:?}");
        assert_eq!(world.confirmed(), [8, 8]);
        assert_eq!(world.status().descriptors, 6);

        // The two spare HSDirs get copies of those six.
        let responsible = world.responsible_now();
        let reader = DescriptorReader::new(&world.frontend(), world.current_period());
        for hsdir in responsible.hsdirs {
            let document = world.hsdirs.get(hsdir, &responsible.blinded, world.true_time()).unwrap();
            let held = reader.verify(document.text(), world.true_time()).unwrap();
            assert!(
                fetched.iter().any(|other| other.listing == held.listing && other.revision == held.revision)
            );
        }
    }
}

#[test]
fn up_to_48_backends_every_descriptor_has_the_size_of_a_plain_services() {
    /// The revision counter is the only part whose length varies.
    fn size_without_revision(text: &[u8]) -> usize {
        text.len() - synthetic::revision(text).to_string().len()
    }

    let recorded_from_tor = size_without_revision(&Sample::named("plain").text);
    for count in [1, 4, 5, 8, 9, 20, 29, 48] {
        let mut world = World::new(count);
        for backend in 0..count {
            world.edit_points(backend, |points| {
                for point in points {
                    add_ipv6_address(point);
                }
            });
        }
        world.run(300);
        assert!(world.shares().iter().all(|share| *share > 0.0), "{count}");
        for upload in &world.uploads {
            assert_eq!(size_without_revision(upload.document.text()), recorded_from_tor, "{count}");
        }
    }
}

/// It makes a point as long as any that tor writes.
fn add_ipv6_address(point: &mut IntroPoint) {
    let mut specifiers = [&point.link_specifiers[..], &[1, 18], &[0; 18]].concat();
    specifiers[0] += 1;
    point.link_specifiers = specifiers.into();
}

#[test]
fn above_120_backends_take_turns_and_that_is_said_once() {
    let mut world = World::new(150);
    let mut ever_listed = BTreeSet::new();
    for _ in 0..5 {
        world.run(600);
        let shares = world.shares();
        let listed: Vec<_> = (0..150).filter(|index| shares[*index] > 0.0).collect();
        assert_eq!(listed.len(), 120);
        ever_listed.extend(listed);
    }
    assert_eq!(ever_listed.len(), 150);
    assert_eq!(world.noticed("TakingTurns { listed: 120, usable: 150 }"), 1);
}

#[test]
fn distinct_descriptors_stay_under_one_revision_when_an_hsdir_is_late() {
    let mut world = World::steady(40);
    let late = world.fetch_set(world.frontend())[2];
    world.hsdir_faults.insert(late, Fault::Silent);
    world.edit(|service| service.backends[0].admin = AdminState::Drained);
    world.run(200);
    world.hsdir_faults.clear();
    world.run(400);
    assert_eq!(revisions(&world).len(), 1);
    assert_eq!(world.confirmed(), [8, 8]);
    assert_eq!(world.shares()[0], 0.0);
}

#[test]
fn shares_follow_weights_and_status_tells_the_real_ones() {
    let mut world = World::steady(4);
    world.edit(|service| {
        for (backend, weight) in service.backends.iter_mut().zip([1, 2, 3, 4]) {
            backend.weight = weight;
        }
    });
    world.run(2);
    let shares = world.shares();
    let status = world.status();
    for (index, target) in [0.1, 0.2, 0.3, 0.4].into_iter().enumerate() {
        assert!(is_within_a_tenth(shares[index], target), "{} for {target}", shares[index]);
        let told = status.backends[index].allotment;
        assert!((told.share - shares[index]).abs() < 1e-9);
        assert!((told.target - target).abs() < 1e-9);
    }
    assert_eq!(world.noticed("Uneven"), 0);
}

#[test]
fn a_weight_that_its_points_cannot_carry_is_reported_with_the_cure() {
    let mut world = World::steady(30);
    world.edit(|service| service.backends[0].weight = 100);
    world.run(2);
    assert_eq!(world.noticed("Uneven"), 1);
    assert_eq!(world.noticed("MorePoints"), 1);
    let before = world.shares()[0];
    assert!(before < 0.5, "{before}");
    assert!((world.status().backends[0].allotment.share - before).abs() < 1e-9);

    world.edit_points(0, |points| *points = (900..918).map(synthetic::point).collect());
    world.run(120);
    assert!(world.shares()[0] > 0.69, "{}", world.shares()[0]);
}

#[test]
fn a_drained_backend_leaves_is_still_watched_and_comes_back_with_its_new_points() {
    let mut world = World::steady(3);
    world.edit(|service| service.backends[1].admin = AdminState::Drained);
    world.run(2);
    assert_eq!(world.listed(), [2, 0, 2]);

    world.forget();
    world.restart_backend(1);
    world.run_to_fetch_of(1);
    world.run(60);
    assert!(world.uploads.is_empty());

    world.edit(|service| service.backends[1].admin = AdminState::Active);
    world.run(2);
    assert_eq!(world.listed(), [2, 2, 2]);
}

#[test]
fn draining_every_backend_publishes_nothing_and_says_so() {
    let mut world = World::steady(2);
    world.edit(|service| {
        for backend in &mut service.backends {
            backend.admin = AdminState::Drained;
        }
    });
    world.run(600);
    assert!(world.uploads.is_empty());
    assert_eq!(world.noticed("AllDrained"), 1);
}
