//! The status document: its fields, their types and their words.
//!
//! A backend takes 150 minutes to turn `stale`, so that word is pinned only as a label, in `monitoring.rs`.

use std::time::Duration;

use onionbraid::clock;
use serde_json::json;

use super::rigs::{Shop, await_status};
use crate::support::joining::Fleet;
use crate::support::promised::assert_kept;
use crate::support::scene::Scene;
use crate::support::scripted_backend::ScriptedBackend;

#[test]
fn a_running_service_has_every_field() {
    let shop = Shop::new();
    let scene = &shop.scene;
    let address = |index: usize| scene.addresses()[index].to_string();
    let period = json!({"period": "<count>", "confirmed": 8, "hsdirs": 8});
    let instances = json!([
        {
            "onionAddress": address(0), "name": "web1", "state": "up", "reason": "<absent>", "check": "passing",
            "weight": 2, "share": 0.6667, "targetShare": 0.6667,
            "descriptorReceived": "<time>", "introSetModified": "<time>", "introPointsNum": 3,
            "descriptorAge": "<count>", "received": "<absent>", "configuredWeight": "<absent>",
            "join": "<absent>", "backup": "<absent>", "overrides": "<absent>", "obConfig": "<absent>",
        },
        {"onionAddress": address(1), "state": "up", "check": "<absent>", "weight": 1, "share": 0.3333},
        {
            "onionAddress": address(2), "state": "draining", "weight": 0, "share": 0.0, "targetShare": 0.0,
            "configuredWeight": 5,
        },
        {
            "onionAddress": address(3), "state": "missing", "reason": "<text>", "weight": 1, "share": 0.0,
            "received": null, "descriptorReceived": "<absent>", "introPointsNum": "<absent>",
        },
        {"onionAddress": address(4), "state": "unhealthy", "reason": "<text>", "check": "failing", "share": 0.0},
    ]);
    let promised = json!({
        "onionbraid": {
            "version": "<text>", "ready": true, "tor": "connected", "consensusAge": "<count>", "configError": null,
            "generation": 1, "confirmedGeneration": 1, "settingsDigest": "<text>",
            "overridesFile": scene.install.path("overrides.yaml"),
        },
        "services": [{
            "onionAddress": scene.key.address.to_string(), "name": "shop", "ready": true,
            "publishAttemptFirstDescriptor": "<time>", "publishAttemptSecondDescriptor": "<time>",
            "lastConfirmed": "<time>", "periods": [period, period], "descriptors": 1, "authorizedClients": 1,
            "delegation": {"runsOut": "<time>", "secondsLeft": "<count>"},
            "reachable": "unknown", "reachableReason": "<text>", "withdrawn": "<absent>",
            "conditions": ["public_backends", "backends_down"], "outstanding": "<absent>",
            "instances": instances,
        }],
    });
    let _daemon = scene.start();
    await_status(&scene.install, &promised);

    let status = scene.install.status();
    let service = &status["services"][0];
    assert_kept("status.onionbraid.problems[0]", &json!("<text>"), &status["onionbraid"]["problems"][0]);
    // A restricted service whose backends are public gets a note.
    assert_kept("status.services[0].notes[0]", &json!("<text>"), &service["notes"][0]);
    let current = scene.tor.state().view.current_ring().slot.period.number;
    for period in service["periods"].as_array().unwrap() {
        assert_kept("status.services[0].periods[]", &json!({"current": period["period"] == current}), period);
    }
    let days_left = service["delegation"]["secondsLeft"].as_u64().unwrap() / 86_400;
    assert!((29..=30).contains(&days_left), "`secondsLeft` makes {days_left} days of 30");
}

#[test]
fn without_tor_the_fields_are_null_or_left_out() {
    let scene = Scene::without_tor(100, 1);
    scene.install.edit("    name: web1\n", "");
    scene.install.set("health-check: {via: tor}");
    let instance = json!({
        "name": "<absent>", "state": "pending", "reason": "<text>", "check": "unknown", "received": null,
        "weight": 1, "share": 0.0, "targetShare": 0.0, "obConfig": "pending",
    });
    let promised = json!({
        "onionbraid": {"ready": false, "tor": "waiting", "consensusAge": null},
        "services": [{
            "name": "<absent>", "ready": false, "lastConfirmed": null, "periods": [],
            "publishAttemptFirstDescriptor": null, "publishAttemptSecondDescriptor": null,
            "authorizedClients": "<absent>", "delegation": "<absent>", "notes": "<absent>",
            "outstanding": {
                "backends": [scene.addresses()[0].to_string()], "hsdirs": [], "downHsdirs": [], "hindrance": "selection",
            },
            "instances": [instance],
        }],
    });
    let _daemon = scene.start();
    await_status(&scene.install, &promised);
}

#[test]
fn a_check_through_tor_tells_whether_visitors_get_a_page() {
    let scene = Scene::new(1);
    scene.tor.open_socks(&[]);
    scene.install.set("health-check: {interval: 1s, fall: 1}");
    scene.install.set_on("web1", "backup: true");
    let _daemon = scene.start();
    let instance = json!({"obConfig": "right", "backup": true});
    let service = json!({"reachable": "yes", "reachableReason": "<absent>", "instances": [instance]});
    await_status(&scene.install, &json!({"services": [service]}));
    scene.tor.state().client.is_every_backend_dead = true;
    await_status(&scene.install, &json!({"services": [{"reachable": "no", "reachableReason": "<text>"}]}));
}

#[test]
fn a_backend_that_joins_has_its_own_words() {
    let scene = Scene::new(1);
    let install = &scene.install;
    let fleet = Fleet::new(scene.key.address);
    fleet.discover(install, Fleet::ip(1));
    let backend = ScriptedBackend::start(fleet.address(1), &fleet.secret, 1, "host");
    let await_words = |join: &str, state: &str| {
        await_status(install, &json!({"services": [{"instances": [{"join": join, "state": state}]}]}));
    };
    backend.announce("starting");
    let _daemon = scene.start();
    await_words("starting", "draining");
    await_status(install, &json!({"services": [{"conditions": ["backends_starting", "not_ready"]}]}));
    backend.announce("ready");
    await_words("ready", "up");
    backend.state().announcement = Some(json!({"state": "unwell", "cause": "tor_silent", "uploads": []}));
    await_words("unwell", "unhealthy");
    drop(backend);
    await_words("lost", "unhealthy");

    let backend = ScriptedBackend::start(fleet.address(1), &fleet.secret, 1, "host");
    backend.announce("leaving");
    await_words("leaving", "draining");
    drop(backend);
    await_words("left", "draining");
}

#[test]
fn an_old_consensus_makes_tor_outdated() {
    let scene = Scene::new(1);
    scene.tor.state().relays.valid_after = clock::wall() - Duration::from_hours(72);
    scene.tor.state().vote();
    let _daemon = scene.start();
    await_status(&scene.install, &json!({"onionbraid": {"ready": false, "tor": "outdated"}}));
    let hours = scene.install.status()["onionbraid"]["consensusAge"].as_u64().unwrap() as f64 / 3600.0;
    assert_eq!(hours.round(), 72.0, "`consensusAge` is in seconds");
}
