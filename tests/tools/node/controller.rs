//! The life of a Service under the controller, from `helm install` to a second one.

use std::time::{Duration, Instant};

use onionbraid::crypto::OnionAddress;
use serde_json::{Value, json};

use crate::changes::{recreate, scale_up_and_down};
use crate::installation::{Installation, await_address, with_the_class};
use crate::namespace::{Namespace, PAGE, name_of, web_service};
use crate::node::{self, output_of};
use crate::support::network::Network;
use crate::support::process::Signal;
use crate::support::visits::visit;
use crate::support::{wait_until, web};
use crate::visitors::Visitors;

const SECOND_PORT: u16 = 8000;
const LONGEST_REMOVAL: Duration = Duration::from_secs(30);

pub fn scenario(network: &Network) {
    let controller = Installation::start(network, 2);
    let shop = Namespace::create("shop");
    shop.start_application();
    shop.apply(&web_service());
    let address = the_class_brings_an_address(&shop);
    let mut visitors = Visitors::arrive(network, address);

    let backends = controller.backends();
    backends.scale(3);
    scale_up_and_down(&backends, &mut visitors);
    visitors.during("A new port", || backends.roll(|| shop.apply(&with_a_second_port())));
    the_second_port_leads_to_the_page(network, address);
    visitors.during("A new image", || backends.roll(|| upgrade_the_image(&controller)));
    visitors.during("Killing the replica that writes", || kill_the_writer(&controller));
    a_setting_needs_no_rollout(&controller, &shop);

    visitors.outage_after("The Service was recreated", || recreate(&shop, &with_a_second_port()));
    assert_eq!(await_address(&shop, "service/web"), address);

    controller.uninstall();
    controller.await_no_backends();
    // Without its status, the Service cannot show an address that the first installation wrote.
    recreate(&shop, &with_a_second_port());
    let began = Instant::now();
    controller.install();
    assert_eq!(await_address(&shop, "service/web"), address);
    println!("A second installation gave the same address after {:.0?}.", began.elapsed());
    Visitors::arrive(network, address);

    backends_go_with_their_service(&controller, &shop);
    visitors.assert_all_served();
}

/// Replacing the descriptors is not enough for a stranger who has the public one already.
pub fn closing(network: &Network) {
    let controller = Installation::start(network, 1);
    let shop = Namespace::create("closing");
    shop.start_application();
    shop.apply(&web_service());
    let address = the_class_brings_an_address(&shop);
    let backends = controller.backends();
    backends.await_pods(2);
    let returning = network.client();
    assert_eq!(visit(&returning, address).page.unwrap(), PAGE);

    let began = Instant::now();
    backends.roll(|| _ = shop.run("kubectl annotate service/web onionbraid.io/config=authorized-clients:"));
    println!("The backends of a closed Service were replaced after {:.0?}.", began.elapsed());
    for stranger in [&returning, &network.client()] {
        assert!(visit(stranger, address).page.is_err(), "a stranger got the page");
    }

    shop.run(r#"kubectl annotate service/web onionbraid.io/config- onionbraid/config={"public":true}"#);
    wait_until("the site to open", 300, || visit(&network.client(), address).page.is_ok());
}

fn the_class_brings_an_address(shop: &Namespace) -> OnionAddress {
    let began = Instant::now();
    shop.apply(&with_the_class(web_service()));
    let address = await_address(shop, "service/web");
    println!("The Service had its address after {:.0?}.", began.elapsed());
    let table = shop.run("kubectl get service/web --output wide");
    assert!(table.contains(&address.to_string()), "{table}");
    address
}

fn with_a_second_port() -> Value {
    let mut service = with_the_class(web_service());
    let port = json!({"name": "second", "port": SECOND_PORT, "targetPort": 8080});
    service["spec"]["ports"].as_array_mut().unwrap().push(port);
    service
}

fn the_second_port_leads_to_the_page(network: &Network, address: OnionAddress) {
    let client = network.client();
    let host = address.to_string();
    let stream = web::connect_to(120, client.socks_port(), &host, SECOND_PORT).unwrap();
    assert_eq!(web::exchange(stream, "GET", &host, "/").unwrap(), (200, PAGE.to_owned()));
}

/// The controller's own pods get the new image too, so both roll at once.
fn upgrade_the_image(controller: &Installation) {
    for suffix in ["", "-tor"] {
        let present = format!("localhost/onionbraid:{}{suffix}", env!("CARGO_PKG_VERSION"));
        output_of(&format!(
            "ctr --namespace k8s.io images tag --force {present} localhost/onionbraid:next{suffix}"
        ));
    }
    controller.upgrade_to_image("next");
    let backends = controller.backends();
    wait_until("the backends' Deployment to name the new image", 120, || {
        backends.get()["spec"]["template"]["spec"]["containers"][0]["image"]
            == "localhost/onionbraid:next-tor"
    });
}

/// It cannot hand over the Lease. The other replica must take it, and publish a change of backends.
fn kill_the_writer(controller: &Installation) {
    let replicas = controller.replicas();
    replicas.await_pods(2);
    let writer = controller.writer();
    let pod = controller.namespace.get(&format!("pod/{writer}"));
    let began = Instant::now();
    // A stopped process is not restarted under the same name, and says no goodbye when its pod goes.
    node::signal_containers(&pod, Signal::STOP);
    controller.namespace.run(&format!("kubectl delete pod {} --grace-period 1 --wait=false", name_of(&pod)));
    wait_until("another replica to take the Lease", 120, || {
        let holder = controller.writer();
        !holder.is_empty() && holder != writer
    });
    println!("Another replica took the Lease after {:.0?}.", began.elapsed());

    let backends = controller.backends();
    let leaving = backends.pod_names().pop_first().unwrap();
    controller.namespace.run(&format!("kubectl delete pod {leaving}"));
    backends.await_pods(3);
    replicas.await_pods(2);
}

fn a_setting_needs_no_rollout(controller: &Installation, shop: &Namespace) {
    let generation = || controller.backends().get()["metadata"]["generation"].clone();
    let before = generation();
    shop.run(r#"kubectl annotate service/web onionbraid/config={"health-check":{"path":"/"}}"#);
    wait_until("a health check to pass", 180, || {
        let status =
            controller.namespace.run("kubectl exec deployment/onionbraid -- onionbraid status --json");
        let status: Value = serde_json::from_str(&status).unwrap();
        status["services"][0]["instances"][0]["check"] == "passing"
    });
    assert_eq!(generation(), before, "a setting changed the backends' Deployment");
    println!("A new health check took effect with no rollout.");
}

fn backends_go_with_their_service(controller: &Installation, shop: &Namespace) {
    let began = Instant::now();
    shop.run("kubectl delete service/web");
    controller.await_no_backends();
    let took = began.elapsed();
    println!("The backends of a deleted Service were gone after {took:.0?}.");
    assert!(took <= LONGEST_REMOVAL);
    assert!(!controller.namespace.get("secret/onion-key.shop.web").is_null(), "the key is gone");
}
