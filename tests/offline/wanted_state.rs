//! `resolve`: from a config and what has been discovered to what is wanted.

use std::path::Path;
use std::sync::Arc;

use onionbraid::config::{
    Candidate, Config, Discovered, Generation, Overrides, ServiceConfig, ServiceOptions, Source,
    WantedBackend, WantedState, Warnings, resolve,
};
use onionbraid::crypto::ClientKey;
use onionbraid::descriptor::Audience;

use crate::support::synthetic::identity;

fn candidates(numbers: &[u64]) -> Vec<Candidate> {
    let backend = |number: &u64| WantedBackend {
        name: Some(format!("web{number}").into()),
        ..identity(*number).address().into()
    };
    numbers.iter().map(|number| backend(number).into()).collect()
}

fn list(frontend: u64) -> Source {
    Source::List { frontend: identity(frontend).address(), path: Path::new("list").into() }
}

fn service(frontend: u64, instances: &[u64], sources: &[Source]) -> ServiceConfig {
    ServiceConfig {
        key: Arc::new(identity(frontend).into()),
        options: ServiceOptions::default(),
        instances: candidates(instances),
        sources: sources.to_vec(),
    }
}

fn config(services: &[ServiceConfig]) -> Config {
    Config { services: services.to_vec(), ..Config::default() }
}

fn discovered<'a>(source: &'a Source, backends: &'a [Candidate]) -> Discovered<'a> {
    Discovered { backends: [(source, backends)].into(), ..Discovered::default() }
}

fn next(config: &Config, discovered: &Discovered<'_>, previous: Option<&WantedState>) -> WantedState {
    resolve(config, discovered, &Overrides::default(), previous, &mut Warnings::default())
}

fn names(state: &WantedState, service: usize) -> Vec<&str> {
    state.services[service].backends.iter().map(|backend| backend.name.as_deref().unwrap()).collect()
}

#[test]
fn the_first_of_two_backends_with_one_address_counts_and_the_frontend_is_never_one() {
    let sources = [list(100), Source::BalancedService];
    let mut listed = candidates(&[2, 3]);
    listed[0].backend.weight = 7;
    let in_status = candidates(&[3, 100, 4]);
    let mut found = discovered(&sources[0], &listed);
    found.backends.insert(&sources[1], &in_status);

    let mut warnings = Warnings::default();
    let state = resolve(
        &config(&[service(100, &[1, 2], &sources)]),
        &found,
        &Overrides::default(),
        None,
        &mut warnings,
    );
    assert_eq!(names(&state, 0), ["web1", "web2", "web3", "web4"]);
    assert_eq!(state.services[0].backends[1].weight, 1);
    assert_eq!(
        warnings.of_settings(),
        [format!("list: {} is listed twice and counts once", identity(2).address())]
    );
    assert_eq!(
        warnings.skipped_backends(),
        [
            "skipped backend web3: it has the address of web3, and counts once; give each backend a key of its own",
            "skipped backend web100: it has the frontend's own address",
        ]
    );
}

#[test]
fn only_a_change_takes_a_new_generation_and_only_a_changed_service_is_new() {
    let source = list(100);
    // Made anew each time, as when the file is read again.
    let read = || config(&[service(100, &[], &[list(100)]), service(101, &[9], &[])]);
    let first = next(&read(), &discovered(&source, &candidates(&[1])), None);
    let same = next(&read(), &discovered(&source, &candidates(&[1, 1])), Some(&first));
    let grown = next(&read(), &discovered(&source, &candidates(&[1, 2])), Some(&same));
    let with_port = Config { listen: Some(([127, 0, 0, 1], 1).into()), ..read() };
    let listening = next(&with_port, &discovered(&source, &candidates(&[1, 2])), Some(&grown));

    let generations = [&first, &same, &grown, &listening].map(|state| state.generation);
    assert_eq!(generations, [1, 1, 2, 3].map(Generation));
    assert!(Arc::ptr_eq(&first.services[0], &same.services[0]));
    assert!(!Arc::ptr_eq(&same.services[0], &grown.services[0]));
    assert!(Arc::ptr_eq(&first.services[1], &listening.services[1]));
}

#[test]
fn a_service_is_never_given_a_part_of_its_backends() {
    let source = list(100);
    let with_list = config(&[service(100, &[3], &[list(100)])]);
    assert!(next(&with_list, &Discovered::default(), None).services.is_empty());

    let before = next(&config(&[service(100, &[1, 2], &[])]), &Discovered::default(), None);
    let waiting = next(&with_list, &Discovered::default(), Some(&before));
    assert_eq!(waiting, before);
    assert_eq!(names(&next(&with_list, &discovered(&source, &[]), Some(&waiting)), 0), ["web3"]);
}

#[test]
fn a_service_whose_clients_are_not_known_yet_is_never_public() {
    let public = service(100, &[1], &[]);
    let restricted_by = |folder: &str| {
        let options = ServiceOptions { clients_from: Some(folder.into()), ..ServiceOptions::default() };
        config(&[ServiceConfig { options, ..public.clone() }])
    };
    let nothing = Discovered::default();
    assert!(next(&restricted_by("old"), &nothing, None).services.is_empty());

    let was_public = next(&config(std::slice::from_ref(&public)), &nothing, None);
    let closed = next(&restricted_by("old"), &nothing, Some(&was_public));
    assert_eq!(closed.services[0].audience, Audience::Clients([].into()));

    let audience = Audience::Clients([ClientKey::generate(&mut rand::rng()).id()].into());
    let known = Discovered { audiences: [(Path::new("old"), &audience)].into(), ..Discovered::default() };
    let restricted = next(&restricted_by("old"), &known, Some(&closed));
    assert_eq!(next(&restricted_by("new"), &known, Some(&restricted)).services[0].audience, audience);
}
