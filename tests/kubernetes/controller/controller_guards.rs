//! The guards that the controller keeps for the backends of each Service.

use serde_json::{Value, json};

use super::site::{PATIENCE, Service, Site, entry};
use crate::support::cluster::Cluster;
use crate::support::guards::new_sample;
use crate::support::joining::Fleet;
use crate::support::process::free_port;
use crate::support::scripted_backend::ScriptedBackend;
use crate::support::{wait_for, wait_until};

/// Makes the pod `pod-NUMBER` from the Service's Deployment. Its backend gives the name `claimed`.
fn run_pod(service: &Service, number: u8, claimed: &str) -> ScriptedBackend {
    let site = service.site;
    let mut pod = service.await_deployment_where("any size", |_| true)["spec"]["template"].clone();
    assert!(pod["spec"]["containers"][0]["args"].as_array().unwrap().contains(&json!("--borrow-guards")));
    let join_secret = format!("secrets/onion-join.{}.{}", service.namespace, service.name);
    let secret = wait_for("the join secret", PATIENCE, || {
        entry(&site.api.get(&site.own_path(&join_secret)), "join.secret")
    });
    let address = (Fleet::ip(number), free_port()).into();
    let backend = ScriptedBackend::start(address, str::from_utf8(&secret).unwrap(), number.into(), claimed);
    backend.announce("starting");
    pod["metadata"]["name"] = json!(format!("pod-{number}"));
    pod["spec"]["containers"][0]["ports"][0]["containerPort"] = json!(address.port());
    site.api.create(&site.own_path("pods"), &pod);
    let status = json!({"status": {"phase": "Running", "podIP": Fleet::ip(number)}});
    site.api.patch(&site.own_path(&format!("pods/pod-{number}/status")), &status);
    backend
}

fn say(backend: &ScriptedBackend, guards: &str) {
    backend.state().announcement = Some(json!({"state": "starting", "uploads": [], "guards": guards}));
}

/// Returns the controller's answer, which it gives only for as long as it is asked.
fn ask(backend: &ScriptedBackend, guards: &str) -> Value {
    say(backend, guards);
    let answer = wait_for("an answer", PATIENCE, || backend.state().last_report.get("guards").cloned());
    backend.announce("starting");
    wait_until("the answer to end", PATIENCE, || backend.state().last_report.get("guards").is_none());
    answer
}

pub fn a_backend_gets_those_of_its_predecessor_and_no_others(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let [shop, news] = ["shop", "news"].map(|name| site.service(name).create());
    let sample = new_sample();
    let first = run_pod(&shop, 1, "pod-1");
    assert_eq!(ask(&first, ""), "");
    assert_eq!(ask(&first, &format!("{sample}Dormant 1\n{}", "x".repeat(9000))), sample);
    assert_eq!(first.state().hellos[0]["keeps_guards"], true);

    assert_eq!(ask(&run_pod(&shop, 2, "pod-2"), ""), "");
    let impostor = run_pod(&shop, 3, "pod-1");
    say(&impostor, "");
    controller.process.await_log("not that of a pod at its address", 1, PATIENCE);
    assert_eq!(impostor.state().last_report.get("guards"), None);
    let is_shown = || controller.install.status().to_string().contains("guards cannot be kept");
    assert!(is_shown());
    drop(impostor);
    wait_until("the fault to lapse", PATIENCE, || !is_shown());

    site.own.remove_pod("pod-1");
    assert_eq!(ask(&run_pod(&news, 4, "pod-4"), ""), "");
    assert_eq!(ask(&run_pod(&shop, 5, "pod-5"), ""), sample);
    let places = site.own.places(&format!("onion-guards.{}.shop", shop.namespace));
    assert_eq!(
        Vec::from_iter(places.into_values()),
        [format!("Pod pod-5\n{sample}"), "Pod pod-2\n".to_owned()]
    );
}
