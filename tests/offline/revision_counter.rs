//! The `revision-counter` setting, from the files to what the real binary publishes.

use std::collections::BTreeSet;

use onionbraid::clock;
use onionbraid::crypto::{CounterKind, FrontendKey, TimePeriod};
use onionbraid::time::UnixTime;

use crate::support::annotation;
use crate::support::samples::Samples;
use crate::support::scene::Scene;
use crate::support::synthetic;

/// Runs the daemon, and checks that it gives both descriptors a counter of this kind for the scene's identity key.
#[track_caller]
fn assert_publishes_with(scene: &Scene, kind: CounterKind) {
    let started = clock::wall();
    let _daemon = scene.start();
    scene.await_published();
    let key = FrontendKey::from_file_bytes(&scene.key.bytes).unwrap();
    let state = scene.tor.state();
    for ring in &state.view.rings {
        let blinded = scene.key.address.blind(ring.slot.period);
        let hsdir = ring.store_set(&blinded)[0];
        let revision = synthetic::revision(&state.stores.0[&(blinded, hsdir)]);
        let mut counter = key.counter_of_kind(kind, ring.slot.period);
        let mut counter_at = |time| counter.at(UnixTime(time).since(ring.slot.counter_origin).as_secs());
        assert!((started.0..=clock::wall().0).any(|time| counter_at(time) == revision), "{kind:?}");
    }
}

#[test]
fn the_setting_chooses_the_counter_with_the_identity_key_and_with_a_delegation() {
    for (line, kind) in [
        ("name: unset", CounterKind::Tor),
        ("revision-counter: onionbalance", CounterKind::Onionbalance),
        ("revision-counter: tor", CounterKind::Tor),
    ] {
        for is_delegated in [false, true] {
            let scene = Scene::new(1);
            scene.install.set(line);
            if is_delegated {
                scene.install.delegate(&scene.key, &["--days", "3"]);
            }
            assert_publishes_with(&scene, kind);
        }
    }
}

#[test]
fn init_chooses_tors() {
    let scene = Scene::new(1);
    scene.key.write(&scene.install.path("old.key"));
    std::fs::remove_file(scene.install.path("config.yaml")).unwrap();
    let backend = scene.addresses()[0].to_string();
    let (code, output) = scene.install.run(&["init", "--key", "old.key", "--output", ".", &backend]);
    assert_eq!(code, 0, "{output}");
    assert_publishes_with(&scene, CounterKind::Tor);
}

#[test]
fn a_delegation_in_format_1_counts_differently_in_each_period_too() {
    let key =
        FrontendKey::from_file_bytes(&Samples::of("0.1.0").read("throwaway/frontend.delegation")).unwrap();
    let in_period =
        |number| key.counter_of_kind(CounterKind::Tor, TimePeriod { number, minutes: 1440 }).at(50_000);
    let values = BTreeSet::from([in_period(20_800), in_period(20_801), key.revision_counter().at(50_000)]);
    assert_eq!(values.len(), 3);
}

#[test]
fn the_annotation_has_it_too() {
    assert_eq!(
        annotation::service_with("revision-counter: onionbalance").counter_kind,
        CounterKind::Onionbalance
    );
}
