//! What looks meant to keep strangers out does so.

use serde_json::{Value, json};

use super::pods::Pod;
use super::site::{PATIENCE, Service, Site, of_our_class};
use crate::support::cluster::Cluster;
use crate::support::wait_until;

const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

#[track_caller]
fn await_readable(service: &Service, is_readable: bool) {
    let address = service.address();
    wait_until(&format!("{} to be readable by anyone: {is_readable}", service.name), PATIENCE, || {
        service.site.tor.is_readable_by_anyone(&address) == is_readable
    });
}

fn annotation(name: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {name: value}}})
}

pub fn a_new_service_that_looks_private_is_never_public(cluster: &Cluster) {
    let site = Site::new(cluster);
    let _controller = site.start(&[]);
    let misspelt = json!({"onionbraid.io/config": "authorized-clients: ."});
    let misspelt = site.service("misspelt").create_with(misspelt, of_our_class());
    let with_ranges = |name, range: &str| {
        let mut spec = of_our_class();
        spec["loadBalancerSourceRanges"] = json!([range]);
        site.service(name).create_with(json!({}), spec)
    };
    let [limited, unlimited] = [with_ranges("limited", "10.0.0.0/8"), with_ranges("unlimited", "0.0.0.0/0")];
    limited.await_deployment();
    let _pods = [&limited, &unlimited].map(Pod::run);
    unlimited.await_reason("Published", "");
    site.assert_at_rest();
    assert!(!site.tor.is_readable_by_anyone(&limited.address()));
    assert_eq!(misspelt.deployment(), Value::Null);
    misspelt.await_reason("InvalidConfig", "onionbraid.io/config is unknown");
    limited.await_reason("InvalidConfig", "loadBalancerSourceRanges");

    limited.configure("public: true");
    await_readable(&limited, true);
}

pub fn a_public_service_is_closed_and_opens_only_when_told(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let cases = [
        ("prefix", annotation("onionbraid.io/config", "authorized-clients: ."), "onionbraid.io/config"),
        ("clients", annotation("onionbraid/clients", "descriptor:x25519:KEY"), "onionbraid/clients"),
        ("label", json!({"metadata": {"labels": {"onionbraid/private": "true"}}}), "is a label"),
        ("broken", annotation("onionbraid/config", "authorized-clients: [."), "look meant"),
        ("ranges", annotation(RANGES, "10.0.0.0/8"), "loadBalancerSourceRanges"),
        ("unknown", annotation("onionbraid/config", "private: true"), "`private` would have no effect"),
        ("entry", json!({}), ".auth entries"),
    ];
    let services = cases.each_ref().map(|(name, ..)| site.service(name).create());
    let _pods = services.each_ref().map(Pod::run);
    let templates = services.each_ref().map(|service| service.deployment()["spec"]["template"].clone());
    services.iter().for_each(|service| await_readable(service, true));
    let entry = &services[6];
    site.api.patch(&entry.key_path(), &json!({"stringData": {"editor.auth": "a client"}}));
    for ((service, (_, change, why)), template) in services.iter().zip(&cases).zip(&templates) {
        service.patch(change.clone());
        await_readable(service, false);
        service.await_reason("InvalidConfig", why);
        service.await_reason("InvalidConfig", "`public: true`");
        // Whoever has read the public descriptor knows the introduction points of these pods.
        service.await_deployment_where("new pods", |deployment| deployment["spec"]["template"] != *template);
    }
    services[1].configure("public: true");
    entry.configure("public: true");
    site.assert_at_rest();
    assert!(services.iter().all(|service| !site.tor.is_readable_by_anyone(&service.address())));

    // Neither a replica nor an HSDir remembers now.
    drop(controller);
    site.tor.state().stores.0.clear();
    services[0].patch(json!({"metadata": {"annotations": null}}));
    let _controller = site.start(&[]);
    services[0].await_reason("NotPublished", "it has been private or closed");
    site.assert_at_rest();
    assert!(!site.tor.is_readable_by_anyone(&services[0].address()));
    services[0].configure("public: true");
    await_readable(&services[0], true);
}

pub fn a_service_is_closed_without_its_backends_or_without_its_key(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let services = ["silent", "keyless"].map(|name| site.service(name).create());
    let pods = services.each_ref().map(Pod::run);
    services.iter().for_each(|service| await_readable(service, true));
    drop((controller, pods));
    let [silent, keyless] = &services;
    site.api.patch(&silent.key_path(), &json!({"stringData": {"editor.auth": "a client"}}));
    site.api.delete(&keyless.key_path());
    keyless.configure("authorized-clients: .");
    let _controller = site.start(&[]);
    await_readable(silent, false);
    keyless.await_swept();
}
