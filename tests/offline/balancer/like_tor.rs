//! What other programs see of our descriptors: their points, certificates and revision counters.

use std::collections::BTreeSet;
use std::sync::Arc;

use onionbraid::crypto::{CERT_LIFETIME, CounterKind, TimePeriod};
use onionbraid::descriptor::{Descriptor, DescriptorReader};
use onionbraid::time::UnixTime;

use crate::support::synthetic::{self, OddPoint};
use crate::world::World;

fn published(world: &World) -> Descriptor {
    world.read(None).next().unwrap().unwrap()
}

#[test]
fn a_point_that_arti_rejects_is_mended_or_left_out() {
    for OddPoint { fault, point, is_usable } in synthetic::odd_points() {
        let backend = synthetic::Backend::new(1, UnixTime(1_767_236_400));
        let mut listing = backend.listing.clone();
        listing.points.push(point);
        let odd = synthetic::Backend::with_listing(backend.key.clone(), listing, backend.signed);
        let period = TimePeriod { number: 20_453, minutes: 1440 };
        let reader = DescriptorReader::new(&odd.address(), period);
        let read = reader.verify(&odd.descriptor(period), odd.signed).unwrap().listing.points;

        let mut expected = backend.listing.points;
        expected.extend(is_usable.then(|| synthetic::point(0)));
        assert_eq!(read, expected, "with {fault}");
    }
}

#[test]
fn each_upload_has_the_expiry_that_tor_would_write_under_one_signing_key_for_the_period() {
    for backends in [3, 60] {
        let mut world = World::new(backends);
        let start = world.true_time();
        world.run_hours(30, &[]);
        world.run(0);
        let mut signing_keys = BTreeSet::new();
        for upload in &world.uploads {
            let sent = start.0 + upload.at as u64;
            let expected = (sent + CERT_LIFETIME.as_secs()).next_multiple_of(3600);
            assert_eq!(upload.document.signing_key_expires, UnixTime(expected), "sent at {sent}");
            signing_keys.insert(synthetic::signing_cert(upload.document.text())[7..39].to_vec());
        }
        assert!(world.uploads.len() > 30);
        assert_eq!(signing_keys.len(), 3, "one for each period");

        let descriptor = published(&world);
        let points_expire_earlier_by = descriptor.signing_key_expires.since(descriptor.expires);
        assert!(points_expire_earlier_by.as_secs() <= 3600, "{points_expire_earlier_by:?}");
        assert_eq!(world.confirmed(), [8, 8]);
    }
}

/// A service that has published with one kind of counter, and the other kind.
fn about_to_switch() -> Vec<(World, CounterKind)> {
    let mut cases = Vec::new();
    for (old, new) in
        [(CounterKind::Onionbalance, CounterKind::Tor), (CounterKind::Tor, CounterKind::Onionbalance)]
    {
        // The two counters differ by chance, so that with several keys each is ahead in some.
        for key in 0..6 {
            let mut world = World::new(2);
            world.stop_daemon(0);
            world.edit(|service| {
                service.key = synthetic::key(2_000_000 + key);
                service.counter_kind = old;
            });
            world.restart();
            world.run(10);
            assert_eq!(world.confirmed(), [8, 8]);
            world.forget();
            cases.push((world, new));
        }
    }
    cases
}

#[test]
fn switching_the_counter_of_a_running_daemon_costs_no_refused_upload() {
    for (mut world, kind) in about_to_switch() {
        world.edit(|service| service.counter_kind = kind);
        world.restart_backend(0);
        world.run(90);
        assert_eq!(world.listed(), [2, 2]);
        assert_eq!(world.confirmed(), [8, 8]);
        assert_eq!(world.noticed("Rejected"), 0);

        // By the next renewal the new counter has passed the old.
        world.run_hours(3, &[]);
        let slot = world.view().current_ring().slot;
        let mut counter = world.settings.services[0].key.counter_of_kind(kind, slot.period);
        let revision = published(&world).revision;
        let now = world.true_time().since(slot.counter_origin).as_secs();
        assert!((now - 7300..=now).any(|seconds| counter.at(seconds) == revision));
    }
}

#[test]
fn switching_it_across_a_restart_holds_up_only_the_descriptor_that_clients_do_not_ask_for() {
    let mut refused = 0;
    for (mut world, kind) in about_to_switch() {
        world.stop_daemon(0);
        Arc::make_mut(&mut world.settings.services[0]).counter_kind = kind;
        world.restart_backend(0);
        world.restart();
        world.run(5);
        assert_eq!(world.listed(), [2, 2], "visitors get the restarted backend's new points");
        assert!(world.status().ready);
        refused += usize::from(world.noticed("Rejected") > 0);
        world.run_until(25 * 60, |world| world.confirmed() == [8, 8]);
    }
    assert!(refused >= 4, "only {refused} cases met a refusal");
}
