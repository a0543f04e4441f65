//! Frontends and backends whose descriptors only authorized clients can read.

use std::sync::Arc;

use onionbraid::balancer::{BackendState, FetchFailure};
use onionbraid::crypto::ClientKey;
use onionbraid::descriptor::{Audience, DescriptorError, most_clients};

use crate::world::World;

fn keys(count: usize) -> Vec<Arc<ClientKey>> {
    (0..count).map(|_| Arc::new(ClientKey::generate(&mut rand::rng()))).collect()
}

fn audience(keys: &[Arc<ClientKey>]) -> Audience {
    let mut ids: Vec<_> = keys.iter().map(|key| key.id()).collect();
    ids.sort();
    Audience::Clients(ids.into())
}

/// How many of the six HSDirs give this client something that it can read.
fn readable(world: &World, key: Option<&Arc<ClientKey>>) -> usize {
    world.read(key).flatten().count()
}

#[test]
fn only_authorized_clients_read_the_descriptor_and_a_removal_goes_out_at_once() {
    let mut world = World::new(3);
    let keys = keys(3);
    let clients = [Some(&keys[0]), Some(&keys[1]), Some(&keys[2]), None];
    world.edit(|service| service.audience = audience(&keys[..2]));
    world.run(2);
    assert_eq!(clients.map(|key| readable(&world, key)), [6, 6, 0, 0]);
    assert_eq!(world.noticed("PublicBackends"), 1);

    world.edit(|service| service.audience = audience(&keys[..1]));
    world.run(1);
    assert_eq!(clients.map(|key| readable(&world, key)), [6, 0, 0, 0]);
    assert_eq!(world.confirmed(), [8, 8]);
}

#[test]
fn with_no_clients_the_descriptor_is_replaced_by_one_that_nobody_reads() {
    let mut world = World::new(2);
    let keys = keys(1);
    world.edit(|service| service.audience = audience(&keys));
    world.run(2);
    world.edit(|service| service.audience = audience(&[]));
    world.run(2);
    assert_eq!(world.read(None).count(), 6);
    assert_eq!(readable(&world, None), 0);
    assert_eq!(readable(&world, Some(&keys[0])), 0);
    assert!(!world.status().ready);
    assert_eq!(world.noticed("ConditionBegan(NoClients)"), 1);
}

#[test]
fn many_clients_leave_space_for_fewer_points() {
    let mut world = World::new(120);
    let keys = keys(most_clients());
    let mut most_points_with = |clients: usize| {
        world.edit(|service| service.audience = audience(&keys[..clients]));
        world.run(60);
        world.read(Some(&keys[0])).map(|descriptor| descriptor.unwrap().listing.points.len()).max().unwrap()
    };
    let with_few = most_points_with(16);
    let with_many = most_points_with(300);
    let with_most = most_points_with(most_clients());
    assert_eq!(with_few, 20);
    assert!(with_many < 20, "{with_many}");
    assert!((1..with_many).contains(&with_most), "{with_most}");
    assert!(world.uploads.iter().all(|upload| upload.document.text().len() < 50_000));
}

#[test]
fn restricted_replicas_recognise_each_others_descriptors() {
    let mut world = World::new(3);
    world.edit(|service| service.audience = audience(&keys(2)));
    world.add_replica(&world.settings.clone());
    world.run(400);
    world.forget();
    world.run(2400);
    assert!(world.uploads.is_empty());
    assert!(!world.frontend_fetches.is_empty());
}

#[test]
fn a_restricted_backend_needs_its_key_and_a_missing_or_wrong_one_is_told_apart() {
    let mut world = World::new(2);
    let keys = keys(2);
    world.backends[0].audience = audience(&keys[..1]);
    world.renew_backend(0);
    for (key, error) in
        [(None, DescriptorError::Restricted), (Some(&keys[1]), DescriptorError::WrongClientKey)]
    {
        world.forget();
        world.edit(|service| service.backends[0].client_key = key.cloned());
        world.run(300);
        assert_eq!(world.status().backends[0].failure, Some(FetchFailure::Invalid(error)));
        assert_eq!(world.noticed("Missing"), 1);
        assert_eq!(world.noticed("BadDescriptor"), 0);
        assert_eq!(world.listed(), [0, 3]);
    }
    world.edit(|service| service.backends[0].client_key = Some(keys[0].clone()));
    world.run(2);
    assert_eq!(world.status().backends[0].status.state(), BackendState::Up);
    assert_eq!(world.listed(), [2, 2]);
}
