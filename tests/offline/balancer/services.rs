//! Several services: their order, the backends that they share, and their conditions.

use std::sync::Arc;

use onionbraid::balancer::{ServiceCondition, Severity};
use onionbraid::config::AdminState;
use onionbraid::crypto::OnionAddress;

use crate::world::{Fault, Setup, World};

fn three_services() -> World {
    let mut world = World::with(Setup { services: 3, backends_each: 2, ..Setup::default() });
    world.run(300);
    world.forget();
    world
}

fn frontends(world: &World) -> Vec<OnionAddress> {
    world.snapshot(0).services.iter().map(|service| service.frontend.address).collect()
}

#[test]
fn reordering_and_removing_services_costs_the_others_no_request() {
    let mut world = three_services();
    let [first, _, third] = frontends(&world)[..] else { panic!() };
    world.settings.services.swap(0, 2);
    world.settings.services.remove(1);
    world.reload();
    world.run(0);
    assert_eq!(frontends(&world), [third, first]);
    assert!(world.fetches.is_empty());

    world.run(600);
    assert!(world.uploads.is_empty());
    let is_fetched =
        |index: usize| world.fetches.iter().any(|it| it.address == world.backends[index].address());
    assert_eq!(Vec::from_iter((0..6).map(is_fetched)), [true, true, false, false, true, true]);
}

#[test]
fn a_shared_backend_stays_known_when_one_of_its_services_drops_it() {
    let mut world = three_services();
    let shared = world.settings.services[0].backends[0].clone();
    Arc::make_mut(&mut world.settings.services[1]).backends = vec![shared];
    world.reload();
    world.edit(|service| _ = service.backends.remove(0));
    world.restart_backend(0);
    world.run(70);
    assert_eq!(world.backends[0].points_in(&world.listing_of(1).unwrap()), 3);
    assert_eq!(world.listed_of(0), [0, 3]);
}

#[test]
fn each_service_has_the_conditions_of_its_own_state_even_without_tor() {
    let mut world = three_services();
    world.disconnect(0);
    let conditions =
        |world: &World| Vec::from_iter(world.snapshot(0).services.into_iter().map(|it| it.conditions));
    world.edit(|service| {
        for backend in &mut service.backends {
            backend.admin = AdminState::Drained;
        }
    });
    Arc::make_mut(&mut world.settings.services[2]).backends.clear();
    world.reload();
    assert_eq!(
        conditions(&world),
        [vec![ServiceCondition::AllDrained], vec![], vec![ServiceCondition::NoBackends]]
    );
}

#[test]
fn a_condition_ends_with_its_cause() {
    let mut world = World::new(1);
    world.backend_faults.insert(0, Fault::Refuses);
    world.run(60);
    let conditions = world.status().conditions;
    let down = ServiceCondition::BackendsDown { down: 1, active: 1 };
    assert_eq!(conditions, [ServiceCondition::NothingToList, ServiceCondition::NotReady, down]);
    assert!(conditions.iter().all(|condition| condition.severity() == Severity::Problem));
    world.backend_faults.clear();
    world.run_until(70, |world| world.status().conditions.is_empty());
    assert_eq!(world.noticed("NothingToList"), 1);
}
