//! What whoever can edit a Service cannot do.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::pods::Pod;
use super::site::{PATIENCE, Site, of_our_class};
use crate::support::cluster::Cluster;
use crate::support::daemon::Install;
use crate::support::wait_until;

pub fn an_annotation_can_name_no_file_and_no_host(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let web = site.service("web").create();
    let made = web.await_deployment();
    let address = web.address();
    let _pod = Pod::run(&web);
    web.await_reason("Published", "");
    for (config, why) in [
        ("key: kubeconfig", "key"),
        ("instances-from: list", "instances-from"),
        ("discover: {dns: localhost, secret-file: kubeconfig}", "discover"),
        ("backends: {a: {client-key: kubeconfig}}", "may name no file"),
        ("backends: {a: {check-address: '127.0.0.1:1'}}", "may not have a `check-address`"),
        ("health-check: {via: direct}", "may not have `via: direct`"),
        ("status-configmap: theirs", "has no effect"),
    ] {
        web.configure(config);
        web.await_event("InvalidConfig", why);
    }
    web.configure("name: \"bank\\nHiddenServicePort 22\"");
    wait_until("the name, within its namespace", PATIENCE, || {
        let name = controller.install.status()["services"][0]["name"].clone();
        name.as_str().unwrap().starts_with(&format!("{}/bank", web.namespace))
    });
    site.assert_at_rest();
    assert_eq!(web.deployment()["metadata"]["resourceVersion"], made["metadata"]["resourceVersion"]);
    assert_eq!(web.hostname(), address.to_string());

    web.configure("authorized-clients: ..");
    web.await_reason("InvalidConfig", "may name no folder");
}

pub fn a_private_service_is_never_published_in_the_open(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let misspelt = json!({"onionbraid/config": "authorized-clients: [."});
    let web = site.service("web").create_with(misspelt, of_our_class());
    web.await_deployment();
    let _pod = Pod::run(&web);
    web.await_reason("InvalidConfig", "meant to make the service private");
    site.assert_at_rest();
    assert!(!site.tor.is_readable_by_anyone(&web.address()));

    web.configure("authorized-clients: .");
    web.await_reason("NotPublished", "no client is authorized");
    assert_eq!(web.hostname(), Value::Null);
    let client = Install::empty();
    assert_eq!(client.run(&["client-key", "editor"]).0, 0);
    let line = std::fs::read_to_string(client.path("editor.auth")).unwrap();
    site.api.patch(&web.key_path(), &json!({"stringData": {"editor.auth": line, "broken.auth": "?"}}));
    web.await_reason("Published", "");
    web.await_event("InvalidConfig", "broken.auth in the key's Secret lets nobody in");
    assert_eq!(controller.install.status()["services"][0]["authorizedClients"], 1);
}

pub fn names_stay_apart_and_limits_hold(cluster: &Cluster) {
    let site = Site::new(cluster);
    let first = site.tenant.namespace.clone();
    let second = format!("{first}-a");
    site.api.create("/api/v1/namespaces", &json!({"metadata": {"name": second}}));
    let limits =
        "--max-services 4 --max-services-per-namespace 3 --max-keys-per-namespace 3 --allow-namespace";
    let _controller = site.start(&limits.split(' ').chain([second.as_str()]).collect::<Vec<_>>());
    let [long, twin] = [1, 2].map(|last| format!("{}{last}", "n".repeat(62)));
    let served = [(&first, "a-b"), (&second, "b"), (&first, long.as_str()), (&first, twin.as_str())]
        .map(|(namespace, name)| site.service_in(namespace, name).create());
    let names: BTreeSet<_> =
        served.iter().map(|service| service.await_deployment()["metadata"]["name"].to_string()).collect();
    let addresses: BTreeSet<_> = served.iter().map(|service| service.address()).collect();
    assert_eq!([names.len(), addresses.len()], [4, 4]);
    let _pod = Pod::run(&served[2]);
    served[2].await_reason("Published", "");

    let fourth = site.service_in(&first, "a").create();
    fourth.await_reason("OverLimit", "Services in one namespace is 3");
    let fifth = site.service_in(&second, "a").create();
    fifth.await_reason("OverLimit", "Services in all is 4");
    assert_eq!([fourth.deployment(), site.api.get(&fourth.key_path())], [Value::Null, Value::Null]);

    fifth.delete();
    served[0].delete();
    fourth.await_reason("OverLimit", "keys for one namespace");
    site.api.delete(&served[0].key_path());
    fourth.await_deployment();
}

pub fn only_the_administrator_makes_a_private_service_public(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let private = json!({"onionbraid/config": "authorized-clients: ."});
    let web = site.service("web").create_with(private, of_our_class());
    let _pod = Pod::run(&web);
    let client = Install::empty();
    assert_eq!(client.run(&["client-key", "editor"]).0, 0);
    let line = std::fs::read_to_string(client.path("editor.auth")).unwrap();
    site.api.patch(&web.key_path(), &json!({"stringData": {"editor.auth": line}}));
    web.await_reason("Published", "");
    let address = web.address();
    let assert_unpublished = || {
        site.await_renewals(2);
        assert!(!site.tor.is_readable_by_anyone(&address), "anyone can read the descriptor");
        assert_eq!(controller.install.status()["services"][0]["authorizedClients"], 0);
    };

    web.configure("name: overwritten");
    assert_unpublished();
    web.await_reason("InvalidConfig", "has .auth entries");
    web.delete();
    web.await_swept();
    let web = web.create();
    let _new_pod = Pod::run(&web);
    web.await_reason("InvalidConfig", "has .auth entries");
    assert_unpublished();

    // Halfway through a restore, the Secret is empty.
    site.api.delete(&web.key_path());
    site.own.kubectl(&["create", "secret", "generic", &web.key_name()]);
    web.await_reason("KeyUnreadable", "");
    assert_unpublished();
    assert_eq!(web.condition("Warning")["reason"], "InvalidConfig");
    site.own.kubectl(&["annotate", "secret", &web.key_name(), "onionbraid/restore=true"]);
    web.await_reason("InvalidConfig", "has .auth entries");

    site.api.patch(&web.key_path(), &json!({"data": {"editor.auth": null}}));
    web.await_reason("NotPublished", "`public: true`");
    assert_unpublished();
    web.configure("public: true");
    web.await_reason("Published", "");
    wait_until("a public descriptor", PATIENCE, || site.tor.is_readable_by_anyone(&address));
}
