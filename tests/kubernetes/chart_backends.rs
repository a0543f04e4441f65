//! The chart's own backends.

use std::net::TcpListener;

use data_encoding::BASE64;
use onionbraid::crypto::{JoinSecrets, OnionAddress};
use serde_json::{Value, json};

use crate::chart_release::{NAME, Release, named, pod_of, selects, with_key};
use crate::support::cluster::{Cluster, mount_secret};
use crate::support::promised::assert_kept;
use crate::support::scene::Scene;
use crate::support::wait_until;

fn values(frontend: OnionAddress) -> Value {
    with_key(json!({"backends": {"own": {"service": "web", "frontend": frontend.to_string()}}}))
}

fn any_frontend() -> OnionAddress {
    OnionAddress::throwaway(&mut rand::rng())
}

fn join_secret(release: &Release) -> String {
    let encoded = &release.get("secret", "-join")["data"]["join.secret"];
    String::from_utf8(BASE64.decode(encoded.as_str().unwrap().as_bytes()).unwrap()).unwrap()
}

pub fn an_upgrade_keeps_their_number_and_their_secret(cluster: &Cluster) {
    let release = Release::new(cluster);
    let mut values = values(any_frontend());
    let notes = release.install(&values);
    assert!(notes.contains(&format!("scale deployment/{NAME}-backend")), "{notes}");
    let secret = join_secret(&release);
    JoinSecrets::parse(&secret).unwrap();
    let backends = || release.get("deployment", "-backend")["spec"].clone();
    let balancer = release.get("deployment", "")["spec"].clone();
    let first = backends()["template"].clone();

    release.tenant.kubectl(&["scale", &format!("deployment/{NAME}-backend"), "--replicas=5"]);
    values["settings"] = json!({"max-intro-points": 10});
    release.install(&values);
    assert_eq!((&backends()["replicas"], &backends()["template"]), (&json!(5), &first));

    let torrc = "HiddenServiceMaxStreams 9\n# \"{{ as typed }}\" <&>\n\n";
    values["backends"]["own"]["torrc"] = json!(torrc);
    release.install(&values);
    assert_eq!(backends()["replicas"], 5);
    assert_eq!(backends()["template"]["metadata"]["annotations"]["onionbraid/torrc"], torrc);
    assert_eq!(release.get("deployment", "")["spec"], balancer);
    assert_eq!(join_secret(&release), secret);
}

pub fn they_have_time_to_leave_and_only_the_balancer_can_join_them(cluster: &Cluster) {
    let release = Release::new(cluster);
    let mut values = values(any_frontend());
    values["backends"]["own"]["leaveTimeoutSeconds"] = json!(200);
    release.install(&values);
    let backends = release.get("deployment", "-backend");
    let pod = pod_of(&backends);
    release.assert_admitted(pod);
    let promised = json!({
        "minReadySeconds": 10, "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "template": {"spec": {"terminationGracePeriodSeconds": 210, "automountServiceAccountToken": false}},
    });
    assert_kept("the backends", &promised, &backends["spec"]);
    assert!(pod["containers"][0]["args"].as_array().unwrap().contains(&json!("--leave-timeout=200s")));
    let volumes = pod["volumes"].as_array().unwrap();
    assert!(volumes.iter().all(|volume| volume["secret"]["secretName"] != "key"), "{volumes:?}");

    let balancer = release.get("deployment", "");
    let selected = |selector: &Value| {
        [&balancer, &backends].map(|each| selects(selector, &each["spec"]["template"]["metadata"]["labels"]))
    };
    for kind in ["deployment", "poddisruptionbudget"] {
        assert_eq!(selected(&release.get(kind, "")["spec"]["selector"]["matchLabels"]), [true, false]);
        assert_eq!(
            selected(&release.get(kind, "-backend")["spec"]["selector"]["matchLabels"]),
            [false, true]
        );
    }
    assert_eq!(selected(&release.get("service", "-backend")["spec"]["selector"]), [false, true]);
    assert_eq!(selected(&pod["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"]), [false, true]);
    let policy = &release.get("networkpolicy", "-backend")["spec"];
    let only_the_join_port =
        json!([{"ports": [{"port": 9037}], "from": [{"namespaceSelector": "<absent>"}]}]);
    assert_kept("the backends' policy", &only_the_join_port, &policy["ingress"]);
    assert_eq!(selected(&policy["podSelector"]["matchLabels"]), [false, true]);
    assert_eq!(selected(&policy["ingress"][0]["from"][0]["podSelector"]["matchLabels"]), [true, false]);
}

pub fn their_values_take_effect(cluster: &Cluster) {
    let release = Release::new(cluster);
    let frontend = any_frontend();
    let own = json!({
        "service": "web.shop", "frontend": frontend.to_string(), "clusterDomain": "example.internal",
        "ports": [{"port": 80, "servicePort": 8080}, {"port": 443}], "replicas": 0, "existingJoinSecret": "ours",
        "leaveGraceSeconds": 30, "nodeSelector": {"role": "web"}, "podLabels": {"tier": "back"},
        "podAnnotations": {"a": "b"}, "resources": {"limits": {"memory": "1Gi"}},
    });
    let objects =
        release.render(&with_key(json!({"backends": {"own": own}, "priorityClassName": "balancer"})));
    let backends = &objects[format!("Deployment/{NAME}-backend")];
    let promised = json!({"replicas": 0, "template": {
        "metadata": {"labels": {"tier": "back"}, "annotations": {"a": "b"}},
        "spec": {
            "nodeSelector": {"role": "web"}, "priorityClassName": "<absent>",
            "containers": [{"resources": {"limits": {"memory": "1Gi"}}}],
        },
    }});
    assert_kept("the backends", &promised, &backends["spec"]);
    let arguments = pod_of(backends)["containers"][0]["args"].as_array().unwrap();
    for argument in [
        &format!("--frontend={frontend}"),
        "--port=80=web.shop.svc.example.internal.:8080",
        "--port=443=web.shop.svc.example.internal.:443",
        "--leave-grace=30s",
    ] {
        assert!(arguments.contains(&json!(argument)), "{argument} is not in {arguments:?}");
    }
    assert!(objects[format!("Secret/{NAME}-join")].is_null());
    for workload in [backends, &objects[format!("Deployment/{NAME}")]] {
        assert_eq!(named(&pod_of(workload)["volumes"], "join")["secret"]["secretName"], "ours");
    }
}

pub fn the_balancer_finds_them_with_the_charts_role_and_config(cluster: &Cluster) {
    let release = Release::new(cluster);
    let scene = Scene::new(1);
    let files = &scene.install;
    release.install(&values(scene.key.address));
    mount_secret(files, &scene.key, &[]);
    files.write("join/join.secret", &join_secret(&release));
    release.mount_config(files, "");

    // An API server takes no loopback address for an endpoint, but does not check one that it takes for a name.
    let backend = TcpListener::bind("127.0.0.1:0").unwrap();
    backend.set_nonblocking(true).unwrap();
    let service = release.get("service", "-backend");
    release.tenant.create(&json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "FQDN",
        "metadata": {"name": "slice", "labels": {"kubernetes.io/service-name": service["metadata"]["name"]}},
        "ports": [{"name": service["spec"]["ports"][0]["name"], "port": backend.local_addr().unwrap().port()}],
        "endpoints": [{"addresses": ["127.0.0.1"], "conditions": {"ready": false}}],
    }));

    let balancer = release.get("deployment", "");
    assert_eq!(pod_of(&balancer)["automountServiceAccountToken"], true);
    let mut daemon = files.daemon(&scene.tor.socket());
    daemon.args(Release::arguments(files, &pod_of(&balancer)["containers"][0]));
    let _daemon = files.spawn(daemon.env("KUBECONFIG", release.kubeconfig(files)));
    wait_until("the balancer to call the join port", 60, || backend.accept().is_ok());
}

pub fn values_that_make_no_sense_are_refused(cluster: &Cluster) {
    let release = Release::new(cluster);
    for (name, value, cause) in [
        ("frontend", json!(""), "needs backends.own.frontend"),
        ("frontend", json!("short.onion"), "frontend"),
        ("service", json!(""), "needs backends.own.service"),
        ("service", json!("web:80\n- --torrc=x"), "service"),
        ("ports", json!([]), "ports"),
        ("leaveTimeoutSeconds", json!(19), "at least 5 more"),
    ] {
        let mut values = values(any_frontend());
        values["backends"]["own"][name] = value;
        release.assert_refused(&values, cause);
    }
    let mut values = values(any_frontend());
    values["settings"] = json!({"discover": {"dns": "other."}});
    release.assert_refused(&values, "remove settings.discover");
}
