//! Nothing of a Service goes on Tor unasked.

use serde_json::{Value, json};

use super::pods::Pod;
use super::site::{Service, Site, exposed, flag, of_our_class};
use crate::support::cluster::Cluster;

#[track_caller]
fn await_ports(service: &Service, expected: &[(u16, u16)]) {
    let ip = service.get()["spec"]["clusterIP"].as_str().unwrap().to_owned();
    let flags: Vec<_> = expected.iter().map(|(number, target)| format!("{number}={ip}:{target}")).collect();
    service.await_deployment_where(&format!("{flags:?}"), |deployment| flag(deployment, "port") == flags);
}

fn ports(numbers: &[u16]) -> Value {
    numbers.iter().map(|number| json!({"name": format!("p{number}"), "port": number})).collect()
}

fn set_ports(service: &Service, numbers: &[u16]) {
    service.patch(json!({"spec": {"ports": ports(numbers)}}));
}

pub fn node_ports_and_unnamed_ports_get_no_first_address(cluster: &Cluster) {
    let site = Site::new(cluster);
    let _controller = site.start(&[]);
    let mut spec = of_our_class();
    spec["allocateLoadBalancerNodePorts"] = Value::Null;
    let open = site.service("open").create_with(json!({}), spec);
    let several = site.service("several").create_with(exposed(), json!({"ports": ports(&[22, 80, 9090])}));
    site.await_renewals(3);
    assert_eq!(site.api.list(&site.own_path("secrets")), [Value::Null; 0]);
    open.await_reason("NodePortsOpen", "`onionbraid/allow-node-ports: \"true\"`");
    several.await_reason("PortsUnnamed", "`onionbraid/ports: \"80\"`");

    open.annotate("allow-node-ports", Some("true"));
    open.await_reason("WaitingForBackends", "");
    assert_eq!(open.condition("Warning"), Value::Null);
    await_ports(&open, &[(80, 80)]);
    several.annotate("ports", Some("80=web"));
    several.await_reason("InvalidConfig", "no TCP port \"web\"");
    several.annotate("ports", Some("8000=p80, 22"));
    await_ports(&several, &[(22, 22), (8000, 80)]);
}

pub fn a_later_port_or_a_lost_annotation_opens_nothing(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let annotated = site.service("annotated").create_with(exposed(), json!({"ports": ports(&[80])}));
    let mut spec = of_our_class();
    spec["ports"] = ports(&[80, 9090]);
    let named = site.service("named").create_with(json!({"onionbraid/ports": "80"}), spec);
    await_ports(&annotated, &[(80, 80)]);
    await_ports(&named, &[(80, 80)]);

    drop(controller);
    set_ports(&annotated, &[80, 9090]);
    named.annotate("ports", None);
    site.api.delete(&site.deployments_path());
    let _controller = site.start(&[]);
    for service in [&annotated, &named] {
        await_ports(service, &[(80, 80)]);
        service.await_event("PortsUnnamed", "9090 (p9090)");
    }
    set_ports(&annotated, &[9090]);
    annotated.await_reason("PortsUnnamed", "");
    annotated.await_swept();
}

/// Version 0.1.0 kept no record and made no claim. It forwarded every port, with or without NodePorts.
pub fn what_an_earlier_version_serves_keeps_its_address_and_its_ports(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let allowed = json!({"onionbraid/expose": "true", "onionbraid/ports": "80,443", "onionbraid/allow-node-ports": "true"});
    let class =
        json!({"type": "LoadBalancer", "loadBalancerClass": "onionbraid/onion", "ports": ports(&[80, 443])});
    let services = [("annotated", json!({"ports": ports(&[80, 443])})), ("class", class)]
        .map(|(name, spec)| site.service(name).create_with(allowed.clone(), spec));
    let _pods = services.each_ref().map(Pod::run);
    services.iter().for_each(|service| service.await_reason("Published", ""));
    let state = |service: &Service| [service.deployment()["spec"].clone(), service.condition("Address")];
    let before = services.each_ref().map(state);

    drop(controller);
    for service in &services {
        service.annotate("ports", None);
        service.annotate("allow-node-ports", None);
        site.api.delete(&site.own_path(&format!("secrets/{}", service.record_name())));
        let conditions = json!([service.condition("Ready"), service.condition("Address")]);
        site.api.patch(&format!("{}/status", service.path()), &json!({"status": {"conditions": conditions}}));
    }
    set_ports(&services[0], &[80, 443, 9090]);
    let _controller = site.start(&[]);
    services[0].await_event("PortsUnnamed", "`onionbraid/ports: \"80,443\"`");
    services[1].await_event("NodePortsOpen", "");
    site.assert_at_rest();
    assert_eq!(services.each_ref().map(state), before);
    assert!(services.iter().all(|service| service.condition("Ready")["reason"] == "Published"));
}

pub fn backends_that_forward_to_a_released_cluster_ip_are_stopped_at_once(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let web = site.service("web").create();
    let old = Pod::run(&web);
    web.await_reason("Published", "");
    let old_ip = web.get()["spec"]["clusterIP"].clone();
    drop(controller);
    web.delete();
    site.service("payroll").create_with(json!({}), json!({"clusterIP": old_ip, "ports": ports(&[80])}));
    let web = web.create();
    let _controller = site.start(&[]);
    await_ports(&web, &[(80, 80)]);
    assert_eq!(site.api.get(&old.path), Value::Null);
}
