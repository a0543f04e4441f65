//! What a client without a key gets once a public site in Kubernetes looks meant to be private.

use std::fs;

use data_encoding::BASE64;
use onionbraid::crypto::OnionAddress;
use serde_json::{Value, json};

use crate::availability::Fleet;
use crate::support::cluster::{Cluster, Tenant, mount_secret};
use crate::support::daemon::Install;
use crate::support::joining::{self, Member};
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;
use crate::support::visits::visit;
use crate::support::{wait_for, wait_until, web};

const MISSPELT: &str = "onionbraid.io/config=authorized-clients: .";

pub fn a_stranger_gets_no_page_of_a_closed_service(network: &Network) {
    let cluster = Cluster::launch();
    let tenant = cluster.namespace();
    tenant.kubectl(&["create", "serviceaccount", "default"]);
    let tor = network.start("balancer", "");
    let install = Install::empty();
    let mut command = install.command();
    command.args([
        "controller",
        "--namespace",
        &tenant.namespace,
        "--backend-image",
        "registry.invalid/backend",
    ]);
    command.args(["--listen", "127.0.0.1:0", "-p", "0", "-s"]).arg(tor.socket());
    command
        .env("KUBECONFIG", cluster.kubeconfig())
        .env("ONIONBALANCE_STATUS_SOCKET_LOCATION", install.path("status"));
    let _controller = install.spawn(&mut command);

    let app = web::App::new("the page");
    let names = ["misspelt", "ranges", "entry"];
    let sites = names.map(|name| serve(network, &tenant, name, app.port));
    for (address, backend) in &sites {
        backend.await_ready();
        assert_eq!(visit(&network.client(), *address).page.unwrap(), "the page");
    }

    let patch = |object: &str, patch: Value| {
        tenant.kubectl(&["patch", object, "--type=merge", "-p", &patch.to_string()])
    };
    assert_eq!(install.run(&["client-key", "editor"]).0, 0);
    let editor = fs::read_to_string(install.path("editor.auth")).unwrap();
    tenant.kubectl(&["annotate", "service/misspelt", MISSPELT]);
    patch("service/ranges", json!({"spec": {"loadBalancerSourceRanges": ["10.0.0.0/8"]}}));
    patch(
        &format!("secret/onion-key.{}.entry", tenant.namespace),
        json!({"stringData": {"editor.auth": editor}}),
    );
    install.await_confirmed(|service| service["authorizedClients"] == 0);
    for (address, _) in &sites {
        network.assert_shut_out("", *address);
    }

    // The backends have run all the while.
    tenant.kubectl(&["annotate", "service/ranges", "onionbraid/config=public: true"]);
    wait_until("the site to open", 180, || visit(&network.client(), sites[1].0).page.is_ok());
}

pub fn a_stranger_gets_no_page_after_a_misspelt_restriction_under_tor_controller(network: &Network) {
    let key = KeyFile::new(KeyFormat::Tor);
    let install = Install::empty();
    let fleet = Fleet::start(network, 1, &[key.address]);
    let cluster = Cluster::launch();
    let tenant = cluster.tenant(1);
    mount_secret(&install, &key, &[]);
    tenant.set_backends(fleet.addresses());
    let _daemon = install.spawn(&mut tenant.pod("shop-tor-sa", &install, &fleet.tor.socket()));
    tenant.await_event("Published", "backends: 1", 2);
    network.client().reach_all(&key.address, &fleet.sites);

    tenant.kubectl(&["annotate", "obs/shop", MISSPELT]);
    install.await_confirmed(|service| service["authorizedClients"] == 0);
    network.assert_shut_out("", key.address);
}

/// Creates a Service, and stands in for the kubelet of one backend.
fn serve(network: &Network, tenant: &Tenant, name: &str, app_port: u16) -> (OnionAddress, Member) {
    let spec = json!({
        "type": "LoadBalancer", "loadBalancerClass": "onionbraid/onion", "allocateLoadBalancerNodePorts": false,
        "ports": [{"port": 80}],
    });
    tenant.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}));
    let deployment = wait_for("its Deployment", 120, || {
        let all = tenant.get("deployments")["items"].as_array()?.clone();
        all.into_iter().find(|deployment| deployment["metadata"]["labels"]["onionbraid/service-name"] == name)
    });
    let address =
        deployment["metadata"]["annotations"]["onionbraid/address"].as_str().unwrap().parse().unwrap();
    let secret = tenant.get(&format!("secret/onion-join.{}.{name}", tenant.namespace));
    let secret = BASE64.decode(secret["data"]["join.secret"].as_str().unwrap().as_bytes()).unwrap();
    let fleet = joining::Fleet { secret: String::from_utf8(secret).unwrap(), ..joining::Fleet::new(address) };
    let backend = fleet.start(network, 1, app_port, &[]);

    let mut pod = deployment["spec"]["template"].clone();
    pod["apiVersion"] = json!("v1");
    pod["kind"] = json!("Pod");
    pod["metadata"]["name"] = json!(name);
    pod["spec"]["containers"][0]["ports"][0]["containerPort"] = json!(fleet.port);
    tenant.create(&pod);
    let status = json!({"status": {"phase": "Running", "podIP": backend.ip}}).to_string();
    tenant.kubectl(&["patch", "pod", name, "--subresource=status", "--type=merge", "-p", &status]);
    (address, backend)
}
