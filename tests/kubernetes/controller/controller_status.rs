//! Which Services are served, and what their status says.

use onionbraid::config::Ailment;
use onionbraid::join::State;
use serde_json::{Value, json};

use super::pods::Pod;
use super::site::{PATIENCE, Site, exposed, flag, of_our_class, own_rules};
use crate::support::cluster::Cluster;
use crate::support::daemon::Install;
use crate::support::{in_project, wait_until};

pub fn only_services_that_ask_are_served(cluster: &Cluster) {
    let site = Site::new(cluster);
    let web = json!([{"port": 80}]);
    let strangers = [
        site.service("plain").create_with(json!({}), json!({"ports": web})),
        site.service("declined").create_with(json!({"onionbraid/expose": "false"}), json!({"ports": web})),
        site.service("cloud").create_with(json!({}), json!({"type": "LoadBalancer", "ports": web})),
        site.service("other-class").create_with(
            json!({}),
            json!({"type": "LoadBalancer", "loadBalancerClass": "example/lb", "ports": web}),
        ),
        site.service_in(&cluster.namespace().namespace, "not-allowed").create(),
    ];
    let mut spec = of_our_class();
    spec["ports"] = json!([
        {"name": "web", "port": 80, "targetPort": 8080},
        {"name": "ssh", "port": 22},
        {"name": "dns", "port": 53, "protocol": "UDP"},
    ]);
    let by_class = site.service("by-class").create_with(json!({}), spec);
    let spec_before = by_class.get()["spec"].clone();
    let node_port =
        site.service("node-port").create_with(exposed(), json!({"type": "NodePort", "ports": web}));
    let unsupported = [
        ("headless", json!({"clusterIP": "None", "ports": web}), "headless"),
        (
            "alias",
            json!({"type": "ExternalName", "externalName": "db.invalid", "ports": web}),
            "ExternalName",
        ),
        ("udp", json!({"ports": [{"port": 53, "protocol": "UDP"}]}), "no TCP port"),
    ];
    let controller = site.start(&[]);

    let deployment = by_class.await_deployment();
    let ip = spec_before["clusterIP"].as_str().unwrap();
    assert_eq!(flag(&deployment, "port"), [format!("22={ip}:22"), format!("80={ip}:80")]);
    assert_eq!(flag(&deployment, "frontend"), [by_class.address().to_string()]);
    assert!(!deployment.to_string().contains("onion-key"), "the key reaches no backend");
    by_class.await_reason("WaitingForBackends", "no backend's pod is running");
    by_class.await_event("PortsSkipped", "only TCP");
    assert_eq!(by_class.get()["spec"], spec_before);
    node_port.await_event("NodePortsOpen", "allocateLoadBalancerNodePorts");
    assert_eq!(node_port.condition("Warning")["reason"], "NodePortsOpen");
    assert!(by_class.events().iter().all(|event| event["reason"] != "NodePortsOpen"));
    for (name, spec, why) in unsupported {
        site.service(name).create_with(exposed(), spec).await_reason("Unsupported", why);
    }

    site.assert_at_rest();
    assert!(!controller.process.log().contains("ERROR"), "a Service that is starting is no error");
    assert_eq!(site.api.list(&site.deployments_path()).len(), 2);
    assert_eq!(site.api.list(&site.own_path("secrets")).len(), 6);
    for stranger in strangers {
        assert_eq!(stranger.get()["status"], json!({"loadBalancer": {}}), "{}", stranger.name);
    }
    assert!(!site.writes().iter().any(|write| write.contains(" services/ ")), "{:?}", site.writes());
}

pub fn the_address_appears_once_it_is_confirmed_and_stays_through_trouble(cluster: &Cluster) {
    let site = Site::new(cluster);
    site.tor.script(|line| line.starts_with("+HSPOST").then(|| "554 Invalid descriptor\r\n".to_owned()));
    let web = site.service("web").create();
    let cloud = site
        .service("cloud")
        .create_with(exposed(), json!({"type": "LoadBalancer", "ports": [{"port": 80}]}));
    let clouds_part = json!({"ingress": [{"hostname": "lb.example"}]});
    let clouds_condition = json!({
        "type": "Provisioned", "status": "True", "reason": "Done", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z",
    });
    let clouds_status = json!({"status": {"loadBalancer": clouds_part, "conditions": [clouds_condition]}});
    site.api.patch(&format!("{}/status", cloud.path()), &clouds_status);
    let controller = site.start(&[]);
    let pod = Pod::run(&web);
    web.await_reason("Publishing", "yet to confirm");
    wait_until("an upload to be refused", PATIENCE, || site.tor.count("+HSPOST") > 2);
    assert_eq!([web.hostname(), web.condition("Address")], [Value::Null, Value::Null]);

    // HSDirs now confirm a descriptor, since a service lists its backends even if all of them are unwell.
    pod.announce(State::Unwell(Ailment::TargetSilent { virtual_port: 80 }));
    web.await_reason("BackendsDown", "the target of its port 80 takes no connection");
    site.tor.script(|_| None);
    site.assert_at_rest();
    assert_eq!(web.hostname(), Value::Null);

    pod.announce(State::Ready);
    let address = web.address().to_string();
    web.await_reason("Published", &address);
    site.tor.await_published(&web.address(), std::slice::from_ref(&pod.backend));
    assert_eq!(web.hostname(), address);
    assert!(site.tenant.kubectl(&["get", "service", "web"]).contains(&address));
    site.tenant.kubectl(&["wait", "--for=condition=onionbraid/Ready", "service/web"]);

    let _clouds_pod = Pod::run(&cloud);
    cloud.await_reason("Published", &cloud.address().to_string());
    assert_eq!(cloud.condition("Address")["message"], cloud.address().to_string());
    assert_eq!(cloud.get()["status"]["loadBalancer"], clouds_part);
    cloud.patch(json!({"metadata": {"annotations": null}}));
    cloud.await_swept();
    assert_eq!(cloud.get()["status"], clouds_status["status"]);

    let second = Pod::run(&web);
    site.tor.await_published(&web.address(), &[pod.backend.clone(), second.backend.clone()]);
    second.announce(State::Unwell(Ailment::TorSilent));
    web.await_event("BackendUnhealthy", "its tor does not answer");
    assert_eq!(web.condition("Ready")["status"], "True");
    let waiting = json!({"name": "backend", "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
    for pod in [pod, second] {
        site.api.patch(&format!("{}/status", pod.path), &json!({"status": {"containerStatuses": [waiting]}}));
    }
    web.await_reason("BackendsDown", "CrashLoopBackOff");
    assert_eq!(web.hostname(), address);
    assert_eq!(controller.http.metric("controller_services", "BackendsDown"), 1.0);
    assert_eq!(controller.http.code("/readyz"), 200);

    site.api.delete(&site.own_path("pods"));
    wait_until("backends without pods to be forgotten", PATIENCE, || {
        let is_empty = controller.install.status()["services"][0]["instances"] == json!([]);
        is_empty && controller.http.metric("config_ok", "") == 1.0
    });
}

pub fn the_alerts_use_only_metrics_and_reasons_that_exist(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    wait_until("the controller", PATIENCE, || controller.http.code("/readyz") == 200);
    let metrics = controller.http.request("GET", "/metrics").1;
    let alerts = std::fs::read_to_string(in_project("deploy/prometheus/controller-alerts.yaml")).unwrap();
    let words = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: Vec<_> = words.filter(|word| word.starts_with("onionbraid_")).collect();
    let patterns = alerts.split("reason=~\"").skip(1).map(|rest| rest.split_once('"').unwrap().0);
    let reasons: Vec<_> = patterns.flat_map(|pattern| pattern.split('|')).collect();
    assert!(!names.is_empty() && !reasons.is_empty());
    for name in names {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}");
    }
    for reason in reasons {
        assert!(metrics.contains(&format!("{{reason=\"{reason}\"}} 0")), "{reason}");
    }
}

pub fn a_refused_write_is_told_and_tried_again(cluster: &Cluster) {
    let site = Site::new(cluster);
    let own = &site.own.namespace;
    let role = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{own}/roles/{own}");
    let mut rules = own_rules();
    rules[1]["verbs"] = json!(["list", "watch"]);
    site.api.patch(&role, &json!({"rules": rules}));
    let controller = site.start(&[]);
    let web = site.service("web").create();
    web.await_reason("WriteFailed", "cannot write the backends' Deployment: the API server answers 403");
    assert!(!web.get().to_string().contains("serviceaccount"), "the server's own words are for the log");
    site.await_renewals(1);
    controller.process.assert_logged("cannot patch resource \"deployments\"", 1);

    site.api.patch(&role, &json!({"rules": own_rules()}));
    web.await_deployment();
    web.await_reason("WaitingForBackends", "");
}

pub fn a_refused_template_is_only_a_warning_for_a_published_service(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let web = site.service("web").create();
    web.await_deployment();
    let _pod = Pod::run(&web);
    web.await_reason("Published", "");
    let ready = web.condition("Ready");

    drop(controller);
    let install = Install::empty();
    install.write("template.yaml", "resources: {limits: {memory: 128MB}}");
    let controller = site.start_on(install, &site.tor.socket(), &["--backend-template", "template.yaml"]);
    web.await_event("WriteFailed", "cannot write the backends' Deployment");
    assert_eq!(web.condition("Ready"), ready);
    assert_eq!(web.condition("Warning")["reason"], "WriteFailed");
    controller.process.assert_logged("check `--backend-template`", 1);
    site.service("new").create().await_reason("WriteFailed", "cannot write the backends' Deployment");

    drop(controller);
    let _controller = site.start(&[]);
    wait_until("the warning to go", PATIENCE, || web.condition("Warning").is_null());
    assert_eq!(web.condition("Ready"), ready);
}

pub fn a_near_miss_is_told_once(cluster: &Cluster) {
    let site = Site::new(cluster);
    let plain = || json!({"ports": [{"port": 80}]});
    site.service("capital").create_with(json!({"onionbraid/expose": "True"}), plain());
    site.service("misspelt").create_with(json!({"onionbraid/exposed": "true"}), plain());
    site.service("label").create_with(json!({}), plain()).patch(json!({"metadata": {"labels": exposed()}}));
    let mut spec = of_our_class();
    spec["loadBalancerClass"] = json!("onionbraid/tor");
    site.service("class").create_with(json!({}), spec);
    site.service("declined").create_with(json!({"onionbraid/expose": "false"}), plain());
    site.service_in(&cluster.namespace().namespace, "not-allowed")
        .create_with(json!({"onionbraid/expose": "yes"}), plain());
    let controller = site.start(&[]);
    site.await_renewals(2);
    for (name, why) in [
        ("capital", "the annotation onionbraid/expose must be"),
        ("misspelt", "the annotation onionbraid/exposed is unknown"),
        ("label", "onionbraid/expose is a label"),
        ("class", "the class onionbraid/tor is unknown"),
    ] {
        controller.process.assert_logged(&format!("/{name} gets no onion address: {why}"), 1);
    }
    controller.process.assert_logged("gets no onion address", 4);
    assert_eq!(site.writes(), [""; 0]);

    let annotations = json!({"onionbraid/conifg": "name: shop", "onionbraid/expose": "false"});
    let served = site.service("served").create_with(annotations, of_our_class());
    served.await_event("InvalidConfig", "the annotation onionbraid/conifg is unknown");
    served.annotate("conifg", None);
    served.await_event("InvalidConfig", "does nothing on a Service of the class");
}
