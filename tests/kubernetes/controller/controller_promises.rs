//! What the controller of version 0.2.0 offers, and what each release's has left in a cluster.
//!
//! As in `tests/offline/promises`, add to it with each release, and never change a line to make a test pass.

use serde_json::{Value, json};

use super::pods::Pod;
use super::site::{IMAGE, PATIENCE, Replica, Service, Site, entry, flag};
use crate::support::cluster::Cluster;
use crate::support::daemon::Install;
use crate::support::promised::{assert_kept, await_kept};
use crate::support::samples::{Controlled, Samples};
use crate::support::wait_until;

/// The metric `controller_services` has a series for each.
const REASONS: &str = "Published WaitingForBackends Publishing BackendsDown NotPublished TorUnavailable KeyMissing \
    KeyUnreadable KeyInUse InvalidConfig Unsupported OverLimit WriteFailed";

fn by_class() -> Value {
    json!({
        "type": "LoadBalancer", "loadBalancerClass": "onionbraid/onion", "allocateLoadBalancerNodePorts": false,
        "ports": [{"name": "web", "port": 80}, {"name": "tls", "port": 443}],
    })
}

fn by_annotation() -> Value {
    json!({"onionbraid/expose": "true"})
}

/// What the controller's status socket says of the service with that address, or null.
fn status_of(controller: &Replica, address: &str) -> Value {
    let status = controller.install.status();
    let mut services = status["services"].as_array().into_iter().flatten();
    services.find(|service| service["onionAddress"] == address).cloned().unwrap_or_default()
}

fn collection_of(object: &Value) -> String {
    let [version, kind, namespace] =
        [&object["apiVersion"], &object["kind"], &object["metadata"]["namespace"]]
            .map(|field| field.as_str().unwrap());
    let root = if version == "v1" { "api" } else { "apis" };
    format!("/{root}/{version}/namespaces/{namespace}/{}s", kind.to_lowercase())
}

fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), object["metadata"]["name"].as_str().unwrap())
}

/// Puts the objects back with their status and their fields' managers, and returns them as they now are. Only their
/// uids and the name of the controller's namespace are new.
fn restore(site: &Site, objects: &[Value]) -> Vec<Value> {
    let mut renamed = vec![(objects[0]["metadata"]["namespace"].clone(), json!(site.own.namespace))];
    let mut restored = Vec::new();
    for object in objects {
        let rename =
            |text: String, (old, new): &(Value, Value)| text.replace(&old.to_string(), &new.to_string());
        let mut object: Value =
            serde_json::from_str(&renamed.iter().fold(object.to_string(), rename)).unwrap();
        let [uid, managers, _] =
            ["uid", "managedFields", "resourceVersion"].map(|field| object["metadata"][field].take());
        let made = site.api.create(&collection_of(&object), &object);
        renamed.push((uid, made["metadata"]["uid"].clone()));
        let path = path_of(&object);
        if object["kind"] == "Service" {
            site.api.patch(&format!("{path}/status"), &json!({"status": object["status"]}));
        }
        if object["kind"] == "Deployment" {
            // In its first generation it would count as new, and get its first size.
            for paused in [json!(true), json!(null)] {
                site.api.patch(&path, &json!({"spec": {"paused": paused}}));
            }
        }
        restored.push(site.api.patch(&path, &json!({"metadata": {"managedFields": managers}})));
    }
    restored
}

/// What an upgrade must not change of an object.
fn lasting_part(object: &Value) -> Value {
    let metadata = &object["metadata"];
    let mut part = json!({"uid": metadata["uid"], "owners": metadata["ownerReferences"]});
    match object["kind"].as_str() {
        Some("Secret") => part["data"] = object["data"].clone(),
        Some("Deployment") => {
            part["replicas"] = object["spec"]["replicas"].clone();
            part["forwards"] = json!([flag(object, "frontend"), flag(object, "port")]);
        }
        Some("Service") => part["loadBalancer"] = object["status"]["loadBalancer"].clone(),
        _ => {}
    }
    part
}

pub fn a_releases_objects_keep_their_addresses_their_secrets_and_their_backends(cluster: &Cluster) {
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": Controlled::NAMESPACE}});
    cluster.namespace().create(&namespace);
    for samples in Samples::since("0.2.0") {
        let release = &samples.release;
        let Controlled { addresses, objects } =
            serde_json::from_slice(&samples.read(Controlled::FILE)).unwrap();
        let site = Site::new(cluster);
        let service = |name: &str| site.service_in(Controlled::NAMESPACE, name);
        let restored = restore(&site, &objects);
        // These pods are from the release's Deployments, and have read the release's join secrets.
        let mut pods = Vec::from(["by-class", "annotated", "private"].map(|name| Pod::run(&service(name))));
        let controller =
            site.start(&["--allow-namespace", Controlled::NAMESPACE, "--owner", Controlled::OWNER]);
        pods.push(Pod::run(&service("deleted").create_with(json!({}), by_class())));

        for (name, address) in &addresses {
            let is_private = name == "private";
            let clients = if is_private { json!(1) } else { json!("<absent>") };
            let promised =
                json!({"ready": true, "authorizedClients": clients, "instances": [{"state": "up"}]});
            await_kept(&format!("{name} of {release}"), &promised, || status_of(&controller, address));
            assert_eq!(
                site.tor.is_readable_by_anyone(&address.parse().unwrap()),
                !is_private,
                "{name} of {release}"
            );
        }
        site.await_renewals(2);
        for (name, address) in &addresses {
            let promised = json!([{"reason": "Published"}, {"message": address}]);
            await_kept(&format!("the conditions of {name} of {release}"), &promised, || {
                json!(["Ready", "Address"].map(|kind| service(name).condition(kind)))
            });
        }
        for object in &restored {
            let path = path_of(object);
            assert_kept(
                &format!("{path} of {release}"),
                &lasting_part(object),
                &lasting_part(&site.api.get(&path)),
            );
        }
        assert_eq!(
            site.api.list(&site.deployments_path()).len(),
            addresses.len(),
            "the Deployments of {release}"
        );
        drop(controller);
        addresses.keys().for_each(|name| service(name).delete());
    }
}

pub fn its_objects_its_status_and_its_metrics_keep_their_names(cluster: &Cluster) {
    let site = Site::new(cluster);
    // The API server admits a pod only if its two classes exist.
    let class = &site.own.namespace;
    site.api.create(
        "/apis/scheduling.k8s.io/v1/priorityclasses",
        &json!({"metadata": {"name": class}, "value": 1}),
    );
    site.api.create(
        "/apis/node.k8s.io/v1/runtimeclasses",
        &json!({"metadata": {"name": class}, "handler": "other"}),
    );
    let mut pod = json!({
        "schedulerName": "other", "nodeSelector": {"pool": "tor"}, "imagePullSecrets": [{"name": "registry"}],
        "priorityClassName": class, "runtimeClassName": class, "tolerations": [{"key": "edge", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}},
        "topologySpreadConstraints": [{"maxSkew": 2, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}],
    });
    let mut template = json!({
        "labels": {"team": "news"}, "annotations": {"owner": "desk"}, "podSecurityContext": {"runAsUser": 7},
        "resources": {"limits": {"memory": "99Mi"}}, "imagePullPolicy": "Always",
    });
    template.as_object_mut().unwrap().extend(pod.as_object().unwrap().clone());
    let install = Install::empty();
    install.write("template", &template.to_string());
    install.write("torrc", "NumEntryGuards 2\n");
    let flags = "--backend-template template --backend-torrc torrc --initial-backends 3 --identity first";
    let controller = site.start_on(install, &site.tor.socket(), &Vec::from_iter(flags.split(' ')));

    let web = site.service("web").create_with(json!({}), by_class());
    let namespace = &web.namespace;
    let deployment = web.await_deployment_where("three backends", |found| found["spec"]["replicas"] == 3);
    let name = deployment["metadata"]["name"].as_str().unwrap();
    assert!(name.starts_with(&format!("onion-{namespace}-web-")), "the Deployment is {name}");
    let labels = json!({"onionbraid/service-namespace": namespace, "onionbraid/service-name": "web"});
    pod["securityContext"] = json!({"runAsUser": 7});
    pod["containers"] =
        json!([{"image": IMAGE, "imagePullPolicy": "Always", "resources": template["resources"]}]);
    let metadata = json!({"labels": {"team": "news"}, "annotations": {"owner": "desk"}});
    let promised =
        json!({"metadata": {"labels": labels}, "spec": {"template": {"metadata": metadata, "spec": pod}}});
    assert_kept("the Deployment", &promised, &deployment);
    assert!(deployment.to_string().contains("NumEntryGuards 2"), "--backend-torrc does not reach the pods");
    assert_eq!(flag(&deployment, "port").len(), 2, "each port of a Service of the class is on Tor");
    let lease = format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases/onionbraid-controller",
        site.own.namespace
    );
    for (path, promised) in [
        (
            site.own_path(&format!("secrets/onion-key.{namespace}.web")),
            json!({"data": {"privateKeyFile": "<text>"}}),
        ),
        (
            site.own_path(&format!("secrets/onion-join.{namespace}.web")),
            json!({"metadata": {"labels": labels}}),
        ),
        (lease, json!({"spec": {"holderIdentity": "first"}})),
    ] {
        assert_kept(&path, &promised, &site.api.get(&path));
    }

    site.tor.open_socks(&[]);
    let pods = [(); 2].map(|()| Pod::run(&web));
    let [heavy, drained] = pods.each_ref().map(|pod| pod.path.rsplit('/').next().unwrap());
    let address = web.address().to_string();
    let promised = json!([
        {"hostname": address}, {"status": "True", "reason": "Published"}, {"status": "True", "message": address}, null,
    ]);
    await_kept("the Service's status", &promised, || {
        let ingress = web.get()["status"]["loadBalancer"]["ingress"][0].clone();
        json!([ingress, web.condition("Ready"), web.condition("Address"), web.condition("Warning")])
    });
    assert_eq!(status_of(&controller, &address)["name"], format!("{namespace}/web"));
    assert_eq!(["/healthz", "/readyz"].map(|path| controller.http.code(path)), [200, 200]);
    let metrics = controller.http.request("GET", "/metrics").1;
    for family in ["controller_writer", "controller_services", "service_ready"] {
        assert!(
            metrics.contains(&format!("# TYPE onionbraid_{family} gauge\n")),
            "{family} is no longer a gauge"
        );
    }
    assert_eq!(controller.http.metric("controller_writer", ""), 1.0);
    let mut counts = json!({});
    REASONS.split(' ').for_each(|reason| counts[reason] = json!(f64::from(reason == "Published")));
    await_kept("controller_services", &counts, || {
        let count =
            |reason| (reason, controller.http.metric("controller_services", &format!("reason=\"{reason}\"")));
        REASONS.split(' ').map(count).collect()
    });

    let config = format!(
        "name: store\nmax-intro-points: 1\nrevision-counter: tor\nhealth-check: {{interval: 1s}}\n\
         backends: {{{heavy}: {{weight: 3}}, {drained}: {{drain: true}}}}"
    );
    web.patch(json!({"metadata": {"annotations": {"onionbraid/config": config}}}));
    let promised = json!({
        "name": format!("{namespace}/store"), "points": 1,
        heavy: {"weight": 3, "check": "passing"}, drained: {"state": "draining"},
    });
    await_kept("with onionbraid/config, the service", &promised, || {
        let mut found = status_of(&controller, &address);
        for instance in found["instances"].as_array().cloned().unwrap_or_default() {
            found[instance["name"].as_str().unwrap()] = instance.clone();
        }
        found["points"] =
            json!(site.tor.state().published(&address.parse().unwrap()).map(|it| it.points.len()));
        found
    });
    assert!(web.events().iter().all(|event| event["reason"] != "InvalidConfig"), "{:?}", web.events());
}

#[track_caller]
fn await_warning(service: &Service, reason: &str) {
    service.await_event(reason, "");
    await_kept("the condition onionbraid/Warning", &json!({"reason": reason}), || {
        service.condition("Warning")
    });
}

/// Those that are not brought about here are held by the labels of `controller_services`.
pub fn each_reason_and_warning_keeps_its_name(cluster: &Cluster) {
    let site = Site::new(cluster);
    let _controller = site.start(&["--max-services", "4"]);
    let with_spec = |name, spec| site.service(name).create_with(by_annotation(), spec);
    with_spec("headless", json!({"clusterIP": "None", "ports": [{"port": 80}]}))
        .await_reason("Unsupported", "");
    let node_port = with_spec("node-port", json!({"type": "NodePort", "ports": [{"port": 80}]}));
    let ports = json!([{"name": "web", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    let with_udp = with_spec("with-udp", json!({"ports": ports}));
    let [misconfigured, web] =
        ["misconfigured", "web"].map(|name| site.service(name).create_with(json!({}), by_class()));
    misconfigured
        .patch(json!({"metadata": {"annotations": {"onionbraid/config": "max-intro-points: many"}}}));
    await_warning(&node_port, "NodePortsOpen");
    await_warning(&with_udp, "PortsSkipped");
    await_warning(&misconfigured, "InvalidConfig");
    web.await_reason("WaitingForBackends", "");
    web.await_deployment();
    site.service("fifth").create_with(json!({}), by_class()).await_reason("OverLimit", "");

    let key = || entry(&site.api.get(&web.key_path()), "privateKeyFile");
    let before = key();
    site.api.delete(&web.key_path());
    web.await_reason("KeyMissing", "");
    site.api.create(&site.own_path("secrets"), &json!({"metadata": {"name": web.key_name()}}));
    web.await_reason("KeyUnreadable", "");
    site.api.patch(&web.key_path(), &json!({"metadata": {"annotations": {"onionbraid/restore": "true"}}}));
    wait_until("onionbraid/restore to bring the key back", PATIENCE, || key() == before);
}
