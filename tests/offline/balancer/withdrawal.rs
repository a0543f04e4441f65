//! A service whose descriptors are to list nothing.

use onionbraid::balancer::{Outage, Outstanding, Reachability, ServiceCondition};

use crate::world::{Fault, World};

fn is_empty_everywhere(world: &World) -> bool {
    let descriptors = world.fetchable(world.frontend(), world.view());
    descriptors.len() == 6 && descriptors.iter().all(|descriptor| descriptor.listing.points.is_empty())
}

#[test]
fn every_hsdir_gets_an_empty_descriptor_which_is_renewed_until_the_undo() {
    let mut world = World::steady(12);
    world.edit(|service| service.is_withdrawn = true);
    world.run_until(2, is_empty_everywhere);
    assert_eq!(world.listing().unwrap().points, []);
    world.run(1);
    let status = world.status();
    assert_eq!(status.conditions[0], ServiceCondition::Withdrawn);
    assert_eq!(status.reachability, Reachability::No(Outage::Withdrawn));
    assert_eq!(status.outstanding, Outstanding::default());
    assert!(!status.ready);

    world.restart_backend(0);
    world.run(26 * 3600);
    assert!(is_empty_everywhere(&world));
    assert!(world.uploads.iter().all(|upload| upload.document.listing.points.is_empty()));

    world.edit(|service| service.is_withdrawn = false);
    world.run_until(3, |world| world.shares().iter().all(|share| *share > 0.0));
    world.run(1);
    assert!(world.status().ready);
}

#[test]
fn a_start_waits_for_no_backend_and_keeps_no_published_point() {
    let mut world = World::steady(2);
    world.stop_daemon(0);
    world.backend_faults.extend([0, 1].map(|index| (index, Fault::Silent)));
    world.edit(|service| service.is_withdrawn = true);
    world.restart();
    world.run_until(2, is_empty_everywhere);
}

#[test]
fn another_publishers_points_are_overwritten() {
    let mut world = World::steady(2);
    let not_withdrawn = world.settings.clone();
    world.edit(|service| service.is_withdrawn = true);
    world.run(60);
    let replica = world.add_replica(&not_withdrawn);
    world.run_until(30, |world| world.listed() == [2, 2]);
    world.run(5);
    world.stop_daemon(replica);
    world.run_until(300, is_empty_everywhere);
}
