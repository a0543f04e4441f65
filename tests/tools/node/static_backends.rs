//! The chart with a list of backends that run outside the cluster.

use serde_json::json;

use crate::changes::Deployment;
use crate::namespace::{Namespace, PAGE};
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;
use crate::support::process::run;
use crate::visitors::Visitors;

pub fn scenario(network: &Network) {
    let shop = Namespace::create("static-backends");
    let key = KeyFile::new(KeyFormat::Tor);
    shop.add_key(&key);
    let site = network.site(PAGE, &[key.address]);
    let _host = network.host(std::slice::from_ref(&site));
    network.client().await_descriptor(&site.address);

    let mut values = json!({
        "key": {"existingSecret": "key"},
        "tor": {"extraConfig": network.torrc()},
        "backends": {"list": [site.address.to_string()]},
    });
    run(&mut shop.helm_upgrade(&values));
    let balancer = Deployment::of(&shop, &shop.get("deployment/onionbraid"));

    let mut visitors = Visitors::arrive(network, key.address);
    values["podAnnotations"] = json!({"round": "2"});
    visitors
        .during("A rollout of the balancer", || balancer.roll(|| _ = run(&mut shop.helm_upgrade(&values))));
    visitors.assert_all_served();
}
