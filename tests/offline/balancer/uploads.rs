//! What counts as a confirmed upload, and how the others are retried.

use onionbraid::balancer::Input;
use onionbraid::crypto::RelayId;

use crate::world::{Fault, UploadRecord, World, service};

/// An HSDir that is responsible for the first descriptor only.
fn one_hsdir(world: &World) -> RelayId {
    let second = world.responsible(1).hsdirs;
    world.responsible(0).hsdirs.into_iter().find(|hsdir| !second.contains(hsdir)).unwrap()
}

#[test]
fn a_failing_hsdir_holds_up_no_other_and_is_retried_alone() {
    for fault in [Fault::Refuses, Fault::UnknownToTor, Fault::Silent] {
        let mut world = World::new(2);
        let bad = one_hsdir(&world);
        world.hsdir_faults.insert(bad, fault);
        world.run(1);
        assert_eq!(world.confirmed(), [7, 8]);

        world.forget();
        world.run(59);
        assert!(!world.uploads.is_empty(), "retried within a minute");
        world.run(1800);
        assert!(world.uploads.len() < 20, "retries back off: {}", world.uploads.len());
        assert!(world.uploads.iter().all(|upload| upload.hsdirs == [bad]));
        assert_eq!(world.noticed("UploadsFailing"), 1);
        assert_eq!(world.noticed("confirmed: 7"), 1);

        world.hsdir_faults.clear();
        world.run(301);
        assert_eq!(world.confirmed(), [8, 8]);
    }
}

#[test]
fn nothing_counts_as_published_until_an_hsdir_confirms_our_own_upload() {
    let mut world = World::new(1);
    let hsdirs = [world.responsible(0).hsdirs, world.responsible(1).hsdirs].concat();
    // They tell that nothing is published before they fall silent.
    world.hsdir_faults.extend(hsdirs.iter().map(|hsdir| (*hsdir, Fault::Refuses)));
    world.run(1);
    world.forget();
    world.hsdir_faults.extend(hsdirs.iter().map(|hsdir| (*hsdir, Fault::Silent)));
    world.run(10);
    assert_eq!(world.uploads.len(), 2);

    for &hsdir in &hsdirs {
        world.tell(Input::Uploaded { tag: *world.frontend().as_bytes(), hsdir, result: Ok(()) });
    }
    world.run(10);
    assert_eq!(world.confirmed(), [0, 0]);
    assert_eq!(world.noticed("Published"), 0);
    assert!(!world.status().ready);
}

#[test]
fn a_late_confirmation_of_an_older_revision_does_not_count_for_the_newer() {
    let mut world = World::new(3);
    let slow = one_hsdir(&world);
    world.hsdir_faults.insert(slow, Fault::Silent);
    world.run(2);
    let older_tag = world.uploads.iter().find(|upload| upload.hsdirs.contains(&slow)).unwrap().tag;
    world.edit(|service| service.backends.truncate(2));
    world.run(2);
    world.tell(Input::Uploaded { tag: *older_tag.as_bytes(), hsdir: slow, result: Ok(()) });
    assert_eq!(world.confirmed(), [7, 8]);

    world.hsdir_faults.clear();
    world.run(60);
    assert_eq!(world.confirmed(), [8, 8]);
}

#[test]
fn uploads_cut_off_by_a_lost_connection_are_made_again() {
    let mut world = World::new(1);
    world.hsdir_faults.insert(one_hsdir(&world), Fault::Silent);
    world.run(2);
    world.disconnect(0);
    world.hsdir_faults.clear();
    world.vote();
    world.run(2);
    assert_eq!(world.confirmed(), [8, 8]);
}

#[test]
fn many_services_take_turns() {
    let mut world = World::new(1);
    world.settings.services = (0..50).map(|number| service(number, &world.backends)).collect();
    world.reload();
    world.run(5);
    // The window starts at 24 circuits, which go to reading what is published, and grows to at most 128.
    let fetches = world.fetches.iter().chain(&world.frontend_fetches);
    assert_eq!(fetches.filter(|fetch| fetch.at == world.frontend_fetches[0].at).count(), 24);
    let circuits = |burst: &[UploadRecord]| burst.iter().map(|upload| upload.hsdirs.len()).sum::<usize>();
    assert!(world.uploads.chunk_by(|one, next| one.at == next.at).all(|burst| circuits(burst) <= 128));
    assert_eq!(world.uploads.len(), 100);
    assert_eq!(world.noticed("Published"), 100);
}

#[test]
fn an_empty_ring_is_waited_out() {
    let mut world = World::new(1);
    let relays = std::mem::take(&mut world.authorities.relays.all);
    world.vote();
    world.run(100);
    world.authorities.relays.all = relays[..6].to_vec();
    world.vote();
    world.run(3);
    assert_eq!(world.confirmed(), [3, 3]);
}
