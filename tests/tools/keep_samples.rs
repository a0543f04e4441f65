//! Adds a release's samples to `fixtures/released`. See `fixtures/README.md`.

#[path = "../support/mod.rs"]
mod support;

#[path = "../kubernetes/controller"]
#[allow(dead_code, reason = "the scenarios use more of it")]
mod controller {
    pub mod api;
    pub mod pods;
    pub mod site;
}

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use controller::pods::Pod;
use controller::site::{Site, exposed, of_our_class};
use onionbraid::clock;
use onionbraid::crypto::{ClientKey, FrontendKey};
use onionbraid::descriptor::DescriptorReader;
use serde_json::{Map, Value, json};
use support::cluster::Cluster;
use support::daemon::{Http, Install};
use support::keys::{KeyFile, KeyFormat};
use support::network::Network;
use support::process::Signal;
use support::samples::{Controlled, Samples, Signed, copy_folder, folder_of, names_in, releases};
use support::scene::Scene;
use support::synthetic::identity;
use support::web::App;
use support::{wait_for, wait_until};

const WARNING: &str =
    "Every key in this folder was made for the tests. They are public, and protect nothing.\n";

/// Makes each of the three parts that the release lacks. One that it has must never change.
fn main() {
    let release = std::env::args().nth(1).expect("name the release's version");
    let out = folder_of(&release);
    if !out.exists() {
        let previous = folder_of(releases().last().unwrap());
        for typed in ["configs", "lists"] {
            copy_folder(&previous.join(typed), &out.join(typed));
        }
    }
    if !out.join("throwaway").exists() {
        keep_the_daemons_files(&release);
    }
    if !out.join("throwaway/backend").exists() {
        keep_a_backends_folder(&out.join("throwaway/backend"));
    }
    if !out.join(Controlled::FILE).exists() {
        fs::write(out.join(Controlled::FILE), pretty(&run_the_controller(&Samples::of(&release)))).unwrap();
    }
    println!("The samples are in {}", out.display());
}

fn keep_the_daemons_files(release: &str) {
    let workshop = Install::empty();
    let out = folder_of(release);
    write_keys(&workshop);
    write_overrides(&workshop);
    copy_folder(&workshop.path("throwaway"), &out.join("throwaway"));

    let samples = Samples::of(release);
    fs::write(out.join("opened.json"), pretty(&open_each(&samples))).unwrap();
    let (descriptor, signed) = sign_with_the_delegation(&samples);
    fs::write(out.join("signed.descriptor"), descriptor).unwrap();
    fs::write(out.join("signed.json"), pretty(&signed)).unwrap();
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

/// Runs the release's backend on a private network until it is published, and stops it.
fn keep_a_backends_folder(out: &Path) {
    let network = Network::launch();
    network.await_ready(|_| ());
    let machine = Install::empty();
    machine.write("torrc", &network.torrc());
    let app = App::new("up");
    let line = format!(
        "backend --torrc torrc --listen 127.0.0.1:0 --port 80={} --frontend {}",
        app.port,
        identity(1).address()
    );
    let mut backend = machine.spawn(machine.command().args(line.split(' ')));
    let http = Http::of(&backend);
    wait_until("the backend to be published", 400, || http.code("/readyz") == 200);
    backend.signal(Signal::TERM);
    assert!(backend.exit_status().success());

    let folder = machine.path("tor-data");
    fs::create_dir(out).unwrap();
    for name in names_in(&folder) {
        // tor fetches its copy of the directory anew.
        if folder.join(&name).is_file() && !name.starts_with("cached-") {
            fs::copy(folder.join(&name), out.join(name)).unwrap();
        }
    }
}

/// Has the release's controller publish one Service of each kind, and takes what the API server then holds.
fn run_the_controller(samples: &Samples) -> Controlled {
    let cluster = Cluster::launch();
    let site = Site::new(&cluster);
    let api = &site.api;
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": Controlled::NAMESPACE}}));
    site.own.kubectl(&["create", "configmap", "owner"]);
    let controller = site.start(&["--allow-namespace", Controlled::NAMESPACE, "--owner", Controlled::OWNER]);

    let mut addresses = BTreeMap::new();
    let mut pods = Vec::new();
    let kinds = [
        ("by-class", json!({}), of_our_class()),
        ("annotated", exposed(), json!({})),
        ("private", json!({"onionbraid/config": "authorized-clients: ."}), of_our_class()),
        ("deleted", json!({}), of_our_class()),
    ];
    for (number, (name, annotations, mut spec)) in (101..).zip(kinds) {
        // The API server hands out the first 256 addresses last, so these are free when the sample is restored.
        spec["clusterIP"] = json!(format!("10.0.0.{number}"));
        spec["ports"] = json!([{"name": "web", "port": 80}]);
        let service = site.service_in(Controlled::NAMESPACE, name).create_with(annotations, spec);
        service.await_deployment();
        if name == "private" {
            let client = String::from_utf8(samples.read("throwaway/clients/editor.auth")).unwrap();
            api.patch(&service.key_path(), &json!({"stringData": {"editor.auth": client}}));
        }
        service
            .patch(json!({"spec": {"ports": [{"name": "web", "port": 80}, {"name": "tls", "port": 443}]}}));
        api.patch(&format!("{}/scale", service.deployment_path()), &json!({"spec": {"replicas": 3}}));
        pods.push(Pod::run(&service));
        service.await_reason("Published", "");
        addresses
            .insert(name.to_owned(), service.condition("Address")["message"].as_str().unwrap().to_owned());
        if name == "deleted" {
            service.delete();
            service.await_swept();
        }
    }
    site.await_renewals(2);
    drop(controller);

    let mut objects = Vec::new();
    for (namespace, kinds) in [
        (site.own.namespace.as_str(), "configmaps,secrets,deployments,leases"),
        (Controlled::NAMESPACE, "services"),
    ] {
        let get = ["get", kinds, "--namespace", namespace, "--output=json", "--show-managed-fields"];
        let list: Value =
            serde_json::from_str(&support::process::run(cluster.tool("kubectl").args(get))).unwrap();
        objects.extend(list["items"].as_array().unwrap().iter().cloned());
    }
    Controlled { addresses, objects }
}

fn run(workshop: &Install, line: &str) -> String {
    support::process::run(workshop.command().args(line.split(' ')))
}

fn pretty(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).unwrap() + "\n"
}
