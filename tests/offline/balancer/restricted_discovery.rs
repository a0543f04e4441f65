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
fn only_members_read_the_descriptor_and_a_removal_goes_out_at_once() {
    let (mut world, keys) = (World::new(3), keys(3));
    let who_reads = |world: &World| {
        [Some(&keys[0]), Some(&keys[1]), Some(&keys[2]), None].map(|key| readable(world, key))
    };
    world.edit(|service| service.audience = audience(&keys[..2]));
    world.run(2);
    assert_eq!((who_reads(&world), world.noticed("PublicBackends")), ([6, 6, 0, 0], 1));
    world.edit(|service| service.audience = audience(&keys[..1]));
    world.run(1);
    assert_eq!((who_reads(&world), world.confirmed()), ([6, 0, 0, 0], vec![8, 8]));
}

#[test]
fn with_no_clients_the_descriptor_is_replaced_by_one_that_nobody_reads() {
    let (mut world, keys) = (World::new(2), keys(1));
    world.edit(|service| service.audience = audience(&keys));
    world.run(2);
    world.edit(|service| service.audience = audience(&[]));
    world.run(2);
    assert_eq!(
        (world.read(None).count(), readable(&world, None), readable(&world, Some(&keys[0]))),
        (6, 0, 0)
    );
    assert_eq!((world.status().ready, world.noticed("NoClients")), (false, 1));
}

#[test]
fn many_clients_leave_room_for_fewer_points() {
    let (mut world, keys) = (World::new(10), keys(most_clients()));
    let mut sizes = Vec::new();
    for count in [16, 300, most_clients()] {
        world.edit(|service| service.audience = audience(&keys[..count]));
        world.run(60);
        sizes.push(world.read(Some(&keys[0])).map(|page| page.unwrap().listing.points.len()).max().unwrap());
    }
    assert!(sizes[0] == 20 && sizes[1] < 20 && (1..sizes[1]).contains(&sizes[2]), "{sizes:?}");
    assert!(world.uploads.iter().all(|(_, upload)| upload.text.len() < 50_000));
}

#[test]
fn restricted_replicas_recognise_each_others_descriptors() {
    let (mut world, keys) = (World::new(3), keys(2));
    world.edit(|service| service.audience = audience(&keys));
    world.start(&world.settings.clone());
    world.run(400);
    world.forget();
    world.run(2400);
    assert!(world.uploads.is_empty() && !world.looks.is_empty());
}

#[test]
fn a_restricted_backend_needs_its_key_and_a_missing_or_wrong_one_is_told_apart() {
    let (mut world, keys) = (World::new(2), keys(2));
    world.backends[0].audience = audience(&keys[..1]);
    for (key, error) in
        [(None, DescriptorError::Restricted), (Some(&keys[1]), DescriptorError::WrongClientKey)]
    {
        world.forget();
        world.edit(|service| service.backends[0].client_key = key.cloned());
        world.run(300);
        assert_eq!(world.status().backends[0].failure, Some(FetchFailure::Invalid(error)));
        assert_eq!(
            (world.noticed("Missing"), world.noticed("BadDescriptor"), world.listed()),
            (1, 0, vec![0, 3])
        );
    }
    world.edit(|service| service.backends[0].client_key = Some(keys[0].clone()));
    world.run(2);
    assert_eq!((world.status().backends[0].status.state(), world.listed()), (BackendState::Up, vec![2, 2]));
}
