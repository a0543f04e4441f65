//! What stays closed, withdrawn or drained when the settings have lost something.

use std::path::Path;
use std::sync::Arc;

use onionbraid::balancer::{Secrecy, ServiceCondition};
use onionbraid::config::{AdminState, BackendOverrides, Publicity};
use onionbraid::crypto::ClientKey;
use onionbraid::descriptor::{Audience, DescriptorReader};

use crate::support::circuits::Profile;
use crate::world::{Fault, Setup, World};

const DRAIN: BackendOverrides = BackendOverrides { drain: Some(true), weight: None };

fn new_client() -> (Arc<ClientKey>, Audience) {
    let key = Arc::new(ClientKey::generate(&mut rand::rng()));
    let audience = Audience::Clients([key.id()].into());
    (key, audience)
}

/// One that has never been public.
fn private_world(setup: Setup) -> (World, Arc<ClientKey>) {
    let (key, audience) = new_client();
    let mut world = World::with(setup);
    world.edit(|service| service.audience = audience);
    world.run(300);
    assert!(ways_in(&world, Some(&key)) > 0);
    (world, key)
}

/// How many of the six HSDirs give this client an introduction point.
fn ways_in(world: &World, key: Option<&Arc<ClientKey>>) -> usize {
    world.read(key).flatten().filter(|descriptor| !descriptor.listing.points.is_empty()).count()
}

/// In either period, and however briefly.
#[track_caller]
fn assert_never_public(world: &World) {
    assert!(!world.uploads.is_empty());
    for ring in &world.view().rings {
        let reader = DescriptorReader::new(&world.frontend(), ring.slot.period);
        for upload in &world.uploads {
            assert!(reader.verify(upload.document.text(), world.true_time()).is_err());
        }
    }
}

fn has(world: &World, condition: ServiceCondition) -> bool {
    world.status().conditions.contains(&condition)
}

#[test]
fn a_service_that_loses_its_clients_is_closed_through_restarts_and_days_until_it_is_declared_public() {
    let (mut world, client) = private_world(Setup::default());
    world.edit(|service| service.audience = Audience::Everyone);
    world.run(2);
    assert_eq!(ways_in(&world, Some(&client)), 0);
    assert!(has(&world, ServiceCondition::Closed(Secrecy::HadClients)) && !world.status().ready);
    for _ in 0..4 {
        world.restart();
        world.run_hours(7, &[]);
        assert!(has(&world, ServiceCondition::Closed(Secrecy::Published)));
        assert_never_public(&world);
    }

    world.edit(|service| service.publicity = Publicity::Declared);
    world.run_until(5, |world| ways_in(world, None) == 6);
    world.edit(|service| service.publicity = Publicity::Unstated);
    world.run(5);
    world.restart();
    world.run(60);
    assert!(world.status().ready);
    assert_eq!(ways_in(&world, None), 6);
}

#[test]
fn a_start_finds_that_it_was_private_on_a_lossy_network_where_half_the_hsdirs_have_restarted() {
    for seed in 0..20 {
        let (mut world, _) = private_world(Setup { profile: Profile::Mild, seed, ..Setup::default() });
        world.stop_daemon(0);
        for hsdir in world.fetch_set(world.frontend()).into_iter().take(3) {
            world.hsdirs.restart(hsdir);
        }
        world.edit(|service| service.audience = Audience::Everyone);
        world.forget();
        world.restart();
        world.run(300);
        assert_never_public(&world);
    }
}

#[test]
fn silence_never_shows_that_a_service_is_public() {
    let (mut world, _) = private_world(Setup::default());
    world.stop_daemon(0);
    world.hsdir_faults =
        world.fetch_set(world.frontend()).into_iter().map(|it| (it, Fault::Silent)).collect();
    world.edit(|service| service.audience = Audience::Everyone);
    world.restart();
    world.run(3600);
    world.hsdir_faults.clear();
    world.run(120);
    assert_never_public(&world);
    assert!(has(&world, ServiceCondition::Closed(Secrecy::Published)));
}

#[test]
fn a_withdrawal_does_not_make_it_forget() {
    let (mut world, _) = private_world(Setup::default());
    world.stop_daemon(0);
    world.edit(|service| (service.audience, service.is_withdrawn) = (Audience::Everyone, true));
    world.restart();
    world.run(60);
    world.edit(|service| service.is_withdrawn = false);
    world.restart();
    world.run(60);
    assert_never_public(&world);
}

#[test]
fn a_public_replica_gives_way_to_a_private_one_and_then_leaves_its_descriptor_alone() {
    let mut world = World::steady(2);
    let (client, audience) = new_client();
    let mut private = world.settings.clone();
    Arc::make_mut(&mut private.services[0]).audience = audience;
    world.add_replica(&private);
    world.run(1200);
    assert!(has(&world, ServiceCondition::Closed(Secrecy::Published)));
    assert_eq!((ways_in(&world, None), ways_in(&world, Some(&client))), (0, 6));
}

#[test]
fn a_clients_file_beside_the_key_closes_only_a_service_that_is_not_published() {
    let file: Arc<Path> = Path::new("members/editor.auth").into();
    let mut world = World::steady(2);
    world.edit(|service| service.stray_client = Some(file.clone()));
    world.restart();
    world.run(60);
    assert!(world.status().ready);

    world.stop_daemon(0);
    world.run_hours(4, &[]);
    world.forget();
    world.restart();
    world.run(60);
    assert_never_public(&world);
    assert!(has(&world, ServiceCondition::Closed(Secrecy::StrayClient(file))));
}

#[test]
fn whoever_is_shut_out_loses_the_descriptor_even_with_no_backend_to_list() {
    for is_restarted in [false, true] {
        for was_private in [false, true] {
            let (mut world, visitor) = match was_private.then(|| private_world(Setup::default())) {
                Some((world, client)) => (world, Some(client)),
                None => (World::steady(3), None),
            };
            world.edit(|service| service.backends.iter_mut().for_each(|it| it.admin = AdminState::Drained));
            world.run(60);
            assert_eq!(ways_in(&world, visitor.as_ref()), 6);
            if is_restarted {
                world.stop_daemon(0);
            }
            let (client, audience) = new_client();
            world.edit(|service| service.audience = audience);
            if is_restarted {
                world.restart();
            }
            world.run_until(3, |world| ways_in(world, visitor.as_ref()) == 0);

            // That is done once, so that it does not undo the work of a replica.
            world.run(60);
            world.forget();
            world.run(2 * 3600);
            assert!(world.uploads.is_empty());
            world.edit(|service| service.backends[0].admin = AdminState::Active);
            world.run_until(5, |world| ways_in(world, Some(&client)) == 6);
        }
    }
}

#[test]
fn a_barred_backend_is_unlisted_even_if_it_is_the_last() {
    let mut world = World::steady(2);
    for (index, listed) in [(1, [3, 0]), (0, [0, 0])] {
        world.edit(|service| service.barred.push(service.backends[index].address));
        world.run_until(2, |world| world.listed() == listed);
    }
    assert!(has(&world, ServiceCondition::SharedBackend(world.backends[1].address())));
}

#[test]
fn what_the_overrides_withheld_stays_so_without_their_file_until_there_is_one() {
    for (mut world, client) in [(World::steady(3), None)]
        .into_iter()
        .chain([private_world(Setup::default())].map(|(world, client)| (world, Some(client))))
    {
        let listed = |world: &World| {
            let listing = world.read(client.as_ref()).next().unwrap().unwrap().listing;
            world.backends.iter().map(|backend| backend.points_in(&listing) > 0).collect::<Vec<_>>()
        };
        let lose_the_file = |world: &mut World| {
            world.run(60);
            world.stop_daemon(0);
            world.edit(|service| {
                (service.is_withdrawn, service.may_lack_overrides) = (false, true);
                service.backends[1].set_overrides(BackendOverrides::default());
            });
            for _ in 0..2 {
                world.restart();
                world.run_hours(13, &[]);
                world.run(120);
                assert!(has(world, ServiceCondition::OverridesLost));
            }
        };
        world.edit(|service| service.backends[1].set_overrides(DRAIN));
        lose_the_file(&mut world);
        assert_eq!(listed(&world), [true, false, true]);

        world.edit(|service| (service.is_withdrawn, service.may_lack_overrides) = (true, false));
        lose_the_file(&mut world);
        assert_eq!(listed(&world), [false; 3]);
        assert!(world.status().is_withdrawn);

        world.edit(|service| service.may_lack_overrides = false);
        world.run_until(5, |world| listed(world) == [true; 3]);
        assert!(!has(&world, ServiceCondition::OverridesLost));
    }
}

#[test]
fn a_drain_that_changes_no_point_is_remembered_too_and_a_new_backend_is_not_taken_for_drained() {
    let mut world = World::steady(3);
    let spare = world.settings.services[0].backends[2].clone();
    world.edit(|service| service.backends.truncate(2));
    world.stop_backend(1);
    world.run_hours(4, &[1]);
    assert_eq!(world.listed(), [3, 0, 0]);
    world.edit(|service| service.backends[1].set_overrides(DRAIN));
    world.run(5);

    world.stop_daemon(0);
    world.restart_backend(1);
    world.edit(|service| {
        service.may_lack_overrides = true;
        service.backends[1].set_overrides(BackendOverrides::default());
        service.backends.push(spare);
    });
    world.restart();
    world.run(60);
    assert_eq!(world.listed(), [2, 0, 2]);
}
