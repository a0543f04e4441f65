//! Adds a release's samples to `fixtures/released`. See `fixtures/README.md`.

#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::sync::Arc;

use onionbraid::clock;
use onionbraid::crypto::{ClientKey, FrontendKey};
use onionbraid::descriptor::DescriptorReader;
use serde_json::{Map, Value, json};
use support::daemon::Install;
use support::keys::{KeyFile, KeyFormat};
use support::samples::{Samples, Signed, copy_folder, folder_of, names_in, releases};
use support::scene::Scene;
use support::synthetic::identity;
use support::wait_for;

const WARNING: &str =
    "Every key in this folder was made for the tests. They are public, and protect nothing.\n";

fn main() {
    let workshop = Install::empty();
    let release = std::env::args().nth(1).expect("name the release's version");
    let out = folder_of(&release);
    assert!(!out.join("throwaway").exists(), "{release} has its samples already, and they must not change");
    if !out.exists() {
        let previous = folder_of(releases().last().unwrap());
        for typed in ["configs", "lists"] {
            copy_folder(&previous.join(typed), &out.join(typed));
        }
    }
    write_keys(&workshop);
    write_overrides(&workshop);
    copy_folder(&workshop.path("throwaway"), &out.join("throwaway"));

    let samples = Samples::of(&release);
    fs::write(out.join("opened.json"), pretty(&open_each(&samples))).unwrap();
    let (descriptor, signed) = sign_with_the_delegation(&samples);
    fs::write(out.join("signed.descriptor"), descriptor).unwrap();
    fs::write(out.join("signed.json"), pretty(&signed)).unwrap();
    println!("Wrote {}", out.display());
}

/// Has the release write one file of each kind that it can.
fn write_keys(workshop: &Install) {
    workshop.write("throwaway/README", WARNING);
    let tor_key = KeyFile::new(KeyFormat::Tor);
    tor_key.write(&workshop.path("throwaway/tor.key"));
    KeyFile::new(KeyFormat::Pem).write(&workshop.path("throwaway/pem.key"));
    let backends = format!("{} {}", identity(1).address(), identity(2).address());
    run(workshop, &format!("init --output throwaway/generated {backends}"));
    run(workshop, &format!("init --output throwaway/adopted --key throwaway/tor.key {backends}"));
    run(workshop, &format!("client-key editor --output throwaway --address {}", tor_key.address));
    run(workshop, "delegate --key throwaway/tor.key --days 2 --output throwaway/frontend.delegation");
    run(workshop, "init --join-secret throwaway/join.secret");
    fs::create_dir(workshop.path("throwaway/clients")).unwrap();
    fs::rename(workshop.path("throwaway/editor.auth"), workshop.path("throwaway/clients/editor.auth"))
        .unwrap();
}

/// Has the release's commands write one override of each kind.
fn write_overrides(workshop: &Install) {
    let config = "throwaway/operated/config.yaml";
    let backends = format!("{} {}", identity(1).address(), identity(2).address());
    run(workshop, &format!("init --output throwaway/operated {backends}"));
    let mut daemon = workshop.daemon(&workshop.path("no-tor"));
    daemon.args(["-c", config]).env("ONIONBALANCE_STATUS_SOCKET_LOCATION", workshop.path("status"));
    let _daemon = workshop.spawn(&mut daemon);
    let address = wait_for("the status", 30, || {
        Some(workshop.status()["services"][0]["onionAddress"].as_str()?.to_owned())
    });
    for command in ["drain node1 --force", "weight node2 7", &format!("withdraw {address}")] {
        run(workshop, &format!("{command} -c {config} --status-socket status"));
    }
}

/// What the release makes of each config and list, in those fields of its status that depend on the files alone.
fn open_each(samples: &Samples) -> Map<String, Value> {
    let written = ["generated", "adopted", "operated"];
    let mut names = written.map(|folder| format!("throwaway/{folder}/config.yaml")).to_vec();
    for typed in ["configs", "lists"] {
        names.extend(names_in(&samples.install.path(typed)).iter().map(|name| format!("{typed}/{name}")));
    }
    let mut opened = Map::new();
    for name in names {
        let status = samples.status_with(&name);
        let services: Vec<_> = status["services"].as_array().unwrap().iter().map(as_configured).collect();
        opened.insert(name, json!({"services": services}));
    }
    opened
}

fn as_configured(service: &Value) -> Value {
    let mut kept = pick(service, &["onionAddress", "name", "authorizedClients", "withdrawn"]);
    if let Some(delegation) = service.get("delegation") {
        kept["delegation"] = pick(delegation, &["runsOut"]);
    }
    let instances = service["instances"].as_array().unwrap().iter();
    kept["instances"] = instances
        .map(|instance| pick(instance, &["onionAddress", "name", "weight", "backup", "overrides"]))
        .collect();
    kept
}

fn pick(object: &Value, fields: &[&str]) -> Value {
    let mut picked = json!({});
    for field in fields {
        picked[field] = object.get(field).cloned().unwrap_or(json!("<absent>"));
    }
    picked
}

/// Runs the release with its delegation and its authorized client, and takes what it uploads.
fn sign_with_the_delegation(samples: &Samples) -> (Vec<u8>, Signed) {
    let scene = Scene::new(2);
    let service = json!({
        "key": samples.install.path("throwaway/frontend.delegation"),
        "revision-counter": "onionbalance",
        "authorized-clients": samples.install.path("throwaway/clients"),
        "instances": scene.addresses().iter().map(ToString::to_string).collect::<Vec<_>>(),
    });
    scene.install.write("config.yaml", &json!({"services": [service]}).to_string());
    let _daemon = scene.start();

    let key = FrontendKey::from_file_bytes(&samples.read("throwaway/tor.key")).unwrap();
    let client_key = ClientKey::from_file_bytes(&samples.read("throwaway/editor.auth_private")).unwrap();
    let slot = scene.tor.state().view.current_ring().slot;
    let reader =
        DescriptorReader::new(&key.address(), slot.period).with_client_key(Some(Arc::new(client_key)));
    let text = wait_for("a descriptor of the current time period", 30, || {
        let state = scene.tor.state();
        state
            .stores
            .0
            .values()
            .find(|text| reader.verify(text, clock::wall()).is_ok())
            .map(|text| text.to_vec())
    });

    let now = clock::wall();
    let descriptor = reader.verify(&text, now).unwrap();
    let mut counter = key.revision_counter();
    let seconds_so_far = now.since(slot.counter_origin).as_secs();
    let seconds_into_run = (0..=seconds_so_far).find(|seconds| counter.at(*seconds) == descriptor.revision);
    let signed = Signed {
        address: key.address().to_string(),
        time_period: slot.period.number,
        period_minutes: slot.period.minutes,
        unix_time: now.0,
        seconds_into_run: seconds_into_run.expect("the release counts revisions as this code does"),
        revision_counter: descriptor.revision,
        introduction_points: descriptor.listing.points.len(),
    };
    (text, signed)
}

fn run(workshop: &Install, line: &str) -> String {
    support::process::run(workshop.command().args(line.split(' ')))
}

fn pretty(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).unwrap() + "\n"
}
