use onionbraid::config::AdminState;
use std::collections::BTreeSet;

use crate::support::synthetic;
use crate::world::World;

#[test]
fn the_six_hsdirs_that_clients_ask_cover_up_to_120_backends_under_one_revision() {
    for count in [21, 40, 120] {
        let world = World::steady(count);
        let pages: Vec<_> = world.read(None).map(Result::unwrap).collect();
        assert_eq!((pages.len(), BTreeSet::from_iter(pages.iter().map(|page| page.revision)).len()), (6, 1));
        let target = 1.0 / count as f64;
        assert!(
            world.shares().iter().all(|share| (share / target - 1.0).abs() <= 0.1),
            "{:?}",
            world.shares()
        );
        assert_eq!((world.confirmed(), world.status().descriptors), (vec![8, 8], 6));

        let (blinded, hsdirs) = world.responsible(world.view.current);
        let reader = onionbraid::descriptor::DescriptorReader::new(
            &world.frontend(),
            world.view.current_ring().slot.period,
        );
        for hsdir in hsdirs {
            let held = reader.verify(&world.stores.0[&(blinded, hsdir)], world.true_time()).unwrap();
            assert!(
                pages.iter().any(|page| (&page.listing, page.revision) == (&held.listing, held.revision))
            );
        }
    }
}

#[test]
fn above_120_backends_take_turns_and_that_is_said_once() {
    let mut world = World::new(150);
    let mut seen = BTreeSet::new();
    for _ in 0..5 {
        world.run(600);
        let listed = Vec::from_iter(
            (0..).zip(world.shares()).filter(|(_, share)| *share > 0.0).map(|(index, _)| index),
        );
        assert_eq!(listed.len(), 120);
        seen.extend(listed);
    }
    assert_eq!((seen.len(), world.noticed("TakingTurns { listed: 120, usable: 150 }")), (150, 1));
}

#[test]
fn pages_stay_under_one_revision_when_an_hsdir_is_late() {
    let mut world = World::steady(40);
    let late = world.fetch_set(world.frontend())[2];
    world.hsdir_faults.insert(late, crate::world::Fault::Silent);
    world.edit(|service| service.backends[0].admin = AdminState::Drained);
    world.run(200);
    world.hsdir_faults.clear();
    world.run(400);
    let revisions = BTreeSet::from_iter(world.read(None).map(|page| page.unwrap().revision));
    assert_eq!((revisions.len(), world.confirmed(), world.shares()[0]), (1, vec![8, 8], 0.0));
}

#[test]
fn shares_follow_weights_and_status_tells_the_real_ones() {
    let mut world = World::steady(4);
    world.edit(|service| {
        (service.backends.iter_mut().zip([1, 2, 3, 4])).for_each(|(backend, weight)| backend.weight = weight)
    });
    world.run(2);
    for ((share, target), told) in
        world.shares().into_iter().zip([0.1, 0.2, 0.3, 0.4]).zip(world.status().backends)
    {
        assert!((share / target - 1.0).abs() <= 0.1, "{share} for {target}");
        assert!((told.allotment.share - share).abs() < 1e-9 && (told.allotment.target - target).abs() < 1e-9);
    }
    assert_eq!(world.noticed("Uneven"), 0);
}

#[test]
fn a_weight_that_its_points_cannot_carry_is_reported_with_the_cure() {
    let mut world = World::steady(30);
    world.edit(|service| service.backends[0].weight = 100);
    world.run(2);
    assert_eq!((world.noticed("Uneven"), world.noticed("MorePoints")), (1, 1));
    let before = world.shares()[0];
    assert!((world.status().backends[0].allotment.share - before).abs() < 1e-9);

    world.backends[0].listing.points = (900..918).map(synthetic::point).collect();
    let now = world.true_time();
    world.backends[0].renew(now);
    world.run(120);
    assert!(before < 0.5 && world.shares()[0] > 0.69, "from {before} to {}", world.shares()[0]);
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
    world.edit(|service| service.backends.iter_mut().for_each(|backend| backend.admin = AdminState::Drained));
    world.run(600);
    assert_eq!((world.uploads.len(), world.noticed("AllDrained")), (0, 1));
}
