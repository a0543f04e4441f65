//! What the controller does to its objects when something changes, and when nothing does.

use serde_json::{Value, json};

use super::pods::Pod;
use super::site::{IMAGE, PATIENCE, Site, entry, exposed, flag};
use crate::support::cluster::Cluster;
use crate::support::daemon::Install;
use crate::support::{wait_for, wait_until};

fn container(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]
}

pub fn what_is_edited_or_deleted_is_put_right_and_rest_causes_no_writes(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let web = site.service("web").create();
    let made = web.await_deployment();
    let _pod = Pod::run(&web);
    web.await_reason("Published", "");
    let deployment = format!("deployment/{}", made["metadata"]["name"].as_str().unwrap());

    site.own.kubectl(&["scale", &deployment, "--replicas=5"]);
    site.own.kubectl(&["rollout", "restart", &deployment]);
    site.own.kubectl(&["set", "image", &deployment, "backend=registry.invalid/other"]);
    let mended =
        web.await_deployment_where("its image", |deployment| container(deployment)["image"] == IMAGE);
    assert_eq!(mended["spec"]["replicas"], 5);
    assert!(
        mended["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"]
            .is_string()
    );
    let managers = mended["metadata"]["managedFields"].as_array().unwrap();
    let ours = managers.iter().find(|manager| manager["manager"] == "onionbraid-controller").unwrap();
    assert_eq!(
        (&ours["operation"], &ours["fieldsV1"]["f:spec"]["f:replicas"]),
        (&json!("Apply"), &Value::Null)
    );

    site.api.patch(&web.deployment_path(), &json!({"metadata": {"labels": null}}));
    web.await_deployment_where("its labels", |_| true);
    site.api.delete(&web.deployment_path());
    assert_eq!(web.await_deployment()["spec"], made["spec"]);

    let join_secret = || entry(&site.api.get(&web.join_path()), "join.secret");
    let known_to_backends = join_secret();
    site.api.delete(&web.join_path());
    wait_until("the same join secret", PATIENCE, || join_secret() == known_to_backends);
    site.api.patch(&web.join_path(), &json!({"stringData": {"join.secret": "password"}}));
    wait_until("a usable join secret", PATIENCE, || join_secret() == known_to_backends);

    let forged =
        json!({"conditions": null, "loadBalancer": {"ingress": [{"hostname": "elsewhere.example"}]}});
    site.api.patch(&format!("{}/status", web.path()), &json!({"status": forged}));
    wait_until("the address", PATIENCE, || web.hostname() == web.address().to_string());
    site.assert_at_rest();

    drop(controller);
    let before = site.writes().len();
    let controller = site.start(&[]);
    controller.process.await_log("with a working backend", 1, PATIENCE);
    site.await_renewals(2);
    assert_eq!(site.writes()[before..], [""; 0], "writes after a restart");
}

pub fn ports_and_the_image_roll_the_backends_and_settings_do_not(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let web = site.service("web").create();
    let made = web.await_deployment();
    assert_eq!(made["spec"]["strategy"]["rollingUpdate"], json!({"maxSurge": 1, "maxUnavailable": 0}));
    let _pod = Pod::run(&web);
    web.await_reason("Published", "");
    let ready = web.condition("Ready");
    let points = || Some(site.tor.state().published(&web.address())?.points.len());

    web.configure("{max-intro-points: 1, name: good}");
    wait_until("one point", PATIENCE, || points() == Some(1));
    web.configure("max-intro-points: many");
    web.await_event("InvalidConfig", "max-intro-points");
    site.await_renewals(1);
    assert_eq!(controller.install.status()["services"][0]["name"], format!("{}/good", web.namespace));
    assert_eq!(web.deployment()["metadata"]["resourceVersion"], made["metadata"]["resourceVersion"]);

    web.patch(json!({"spec": {"ports": [{"name": "web", "port": 80}, {"name": "tls", "port": 443}]}}));
    web.await_deployment_where("two ports", |deployment| flag(deployment, "port").len() == 2);
    drop(controller);
    let _controller = site.start(&["--backend-image", "registry.invalid/onionbraid:2"]);
    let rolled =
        web.await_deployment_where("the new image", |deployment| container(deployment)["image"] != IMAGE);
    assert_eq!(rolled["metadata"]["uid"], made["metadata"]["uid"]);
    assert_eq!(web.condition("Ready"), ready);
}

pub fn backends_go_with_their_service_and_the_address_comes_back(cluster: &Cluster) {
    let site = Site::new(cluster);
    let owner = site.api.create(&site.own_path("configmaps"), &json!({"metadata": {"name": "owner"}}));
    site.own.kubectl(&["create", "deployment", "not-ours", "--image", IMAGE]);
    let leaving = cluster.namespace();
    let controller = site.start(&["--owner", "configmap/owner", "--allow-namespace", &leaving.namespace]);
    let web = site.service("web").create();
    let annotated = site.service("annotated").create_with(exposed(), json!({"ports": [{"port": 80}]}));
    let banned = site.service_in(&leaving.namespace, "web").create();
    let address = web.address();
    let _pods = [&web, &annotated, &banned].map(Pod::run);
    web.await_reason("Published", "");
    banned.await_reason("Published", "");
    for owned in [web.deployment(), site.api.get(&web.join_path())] {
        assert_eq!(owned["metadata"]["ownerReferences"][0]["uid"], owner["metadata"]["uid"]);
    }
    let key = site.api.get(&web.key_path());
    assert_eq!(key["metadata"]["ownerReferences"], Value::Null);

    web.delete();
    web.await_swept();
    wait_until("the balancer to drop it", PATIENCE, || {
        !controller.install.status().to_string().contains(&address.bare())
    });
    let web = web.create();
    let pod = Pod::run(&web);
    web.await_reason("Published", "");
    site.tor.await_published(&address, std::slice::from_ref(&pod.backend));
    assert_eq!(web.hostname(), address.to_string());

    drop(controller);
    web.delete();
    annotated.patch(json!({"metadata": {"annotations": null}}));
    let _controller = site.start(&["--owner", "configmap/owner"]);
    for service in [&web, &annotated, &banned] {
        service.await_swept();
    }
    for service in [&annotated, &banned] {
        assert_eq!(service.get()["status"], json!({"loadBalancer": {}}));
    }
    site.assert_at_rest();
    assert_eq!(site.api.get(&web.key_path()), key);
    assert_eq!(site.api.list(&site.deployments_path()).len(), 1, "a Deployment that is not ours stays");

    // As after `helm uninstall`, while the controller has yet to stop.
    site.api.delete(&site.own_path("configmaps/owner"));
    site.await_renewals(3);
    let web = web.create();
    web.await_reason("WriteFailed", "which `--owner` names, does not exist");
    assert_eq!(web.deployment(), Value::Null);
}

pub fn a_recreated_service_does_not_join_the_pods_that_are_ending(cluster: &Cluster) {
    let site = Site::new(cluster);
    let controller = site.start(&[]);
    let web = site.service("web").create();
    let old = Pod::run(&web);
    // With a node and no kubelet, a deleted pod stays.
    let binding =
        json!({"metadata": {"name": web.pods()[0]["metadata"]["name"]}, "target": {"name": "node"}});
    site.api.create(&format!("{}/binding", old.path), &binding);
    web.await_reason("Published", "");
    web.delete();
    wait_until("the join secret to go", PATIENCE, || site.api.get(&web.join_path()).is_null());
    assert_eq!(site.api.get(&old.path)["metadata"]["deletionGracePeriodSeconds"], 5);

    let web = web.create();
    web.await_deployment();
    site.assert_at_rest();
    let new = Pod::run(&web);
    site.tor.await_published(&web.address(), std::slice::from_ref(&new.backend));
    assert!(!controller.process.log().contains("cannot join"));
}

pub fn the_template_reaches_the_pods_and_a_bad_one_is_refused(cluster: &Cluster) {
    let site = Site::new(cluster);
    let term = json!({"matchExpressions": [{"key": "disk", "operator": "Exists"}]});
    let for_the_pod = json!({
        "priorityClassName": "high",
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
        "tolerations": [{"key": "onion", "operator": "Exists"}],
        "nodeSelector": {"pool": "tor"},
        "schedulerName": "custom",
        "runtimeClassName": "gvisor",
        "imagePullSecrets": [{"name": "registry"}],
    });
    let mut template = for_the_pod.clone();
    template["labels"] = json!({"team": "web"});
    template["annotations"] = json!({"note": "a: b"});
    // The API server writes these in other forms, which must not look like an edit.
    template["resources"] = json!({"requests": {"cpu": 0.5}, "limits": {"cpu": 1, "memory": "1024Mi"}});
    template["topologySpreadConstraints"] =
        json!([{"maxSkew": 2, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}]);
    let install = Install::empty();
    install.write("template.yaml", &serde_yaml::to_string(&template).unwrap());
    install.write("torrc", "NumEntryGuards 2\n");
    let args = ["--backend-template", "template.yaml", "--backend-torrc", "torrc", "--initial-backends", "3"];
    let controller = site.start_on(install, &site.tor.socket(), &args);
    let web = site.service("web").create();

    let deployment =
        web.await_deployment_where("three backends", |deployment| deployment["spec"]["replicas"] == 3);
    let pod = &deployment["spec"]["template"];
    for (field, value) in for_the_pod.as_object().unwrap() {
        assert_eq!(pod["spec"][field], *value, "{field}");
    }
    assert_eq!(pod["metadata"]["labels"]["team"], "web");
    assert_eq!(
        pod["metadata"]["annotations"],
        json!({"note": "a: b", "onionbraid/torrc": "NumEntryGuards 2\n"})
    );
    let resources = json!({"requests": {"cpu": "500m"}, "limits": {"cpu": "1", "memory": "1Gi"}});
    assert_eq!(container(&deployment)["resources"], resources);
    let spread = &pod["spec"]["topologySpreadConstraints"][0];
    assert_eq!(
        [&spread["topologyKey"], &spread["labelSelector"]],
        [&json!("zone"), &deployment["spec"]["selector"]]
    );
    site.api.patch(&format!("{}/status", web.deployment_path()), &json!({"status": {"replicas": 3}}));
    site.assert_at_rest();
    assert_eq!(site.writes().iter().filter(|write| write.starts_with("patch deployments/ ")).count(), 1);

    drop(controller);
    let _controller = site.start(&[]);
    let pod = wait_for("the defaults", PATIENCE, || {
        Some(web.deployment()["spec"]["template"]["spec"].clone()).filter(|pod| pod["nodeSelector"].is_null())
    });
    assert_eq!(pod["topologySpreadConstraints"][0]["topologyKey"], "kubernetes.io/hostname");
    assert_eq!(web.deployment()["spec"]["replicas"], 3);

    for (text, why) in [
        ("resouces: {limits: {cpu: 1}}", "unknown field `resouces`"),
        ("tolerations: everything", "`tolerations`"),
        ("labels: {onionbraid/service-name: bank}", "sets `onionbraid/service-name` itself"),
    ] {
        let install = Install::empty();
        install.write("template.yaml", text);
        let mut command = site.command(&install, &site.tor.socket());
        let mut refused = install.spawn(command.args(["--backend-template", "template.yaml"]));
        assert_eq!(refused.exit_status().code(), Some(1));
        assert!(refused.log().contains(why), "{}", refused.log());
    }
}

pub fn weights_and_a_health_check_in_the_annotation_take_effect(cluster: &Cluster) {
    let site = Site::new(cluster);
    site.tor.open_socks(&[]);
    let _controller = site.start(&[]);
    let web = site.service("web").create();
    let [heavy, light] = [&web, &web].map(Pod::run);
    let address = web.address();
    site.tor.await_published(&address, &[heavy.backend.clone(), light.backend.clone()]);
    let name = heavy.path.rsplit('/').next().unwrap();

    web.configure(&format!("backends: {{{name}: {{weight: 2}}}}"));
    wait_until("twice the points for one backend", PATIENCE, || {
        let listing = site.tor.state().published(&address).unwrap_or_default();
        let [more, fewer] = [&heavy, &light].map(|pod| pod.backend.points_in(&listing));
        fewer > 0 && more == 2 * fewer
    });

    site.tor.state().client.silent_backends.extend([heavy.backend.address()]);
    web.configure("health-check: {interval: 1s, timeout: 3s, fall: 1}");
    web.await_event("BackendUnhealthy", &format!("backend {name} is down"));
    site.tor.await_published(&address, std::slice::from_ref(&light.backend));
}
