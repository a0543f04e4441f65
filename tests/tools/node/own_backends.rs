//! The chart with backends of its own, under visitors.

use std::time::Duration;

use serde_json::json;

use crate::changes::{Deployment, recreate, scale_up_and_down};
use crate::namespace::{Namespace, web_service};
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;
use crate::support::process::run;
use crate::visitors::Visitors;

const LONGEST_OUTAGE: Duration = Duration::from_secs(10);

pub fn scenario(network: &Network) {
    let shop = Namespace::create("own-backends");
    let key = KeyFile::new(KeyFormat::Tor);
    shop.add_key(&key);
    shop.start_application();
    shop.apply(&web_service());
    let mut values = json!({
        "key": {"existingSecret": "key"},
        "tor": {"extraConfig": network.torrc()},
        "backends": {"own": {"service": "web", "frontend": key.address.to_string(), "torrc": network.torrc()}},
    });
    run(&mut shop.helm_upgrade(&values));
    shop.run("helm test onionbraid");
    let backends = Deployment::of(&shop, &shop.get("deployment/onionbraid-backend"));
    backends.scale(3);
    backends.await_listed();

    let mut visitors = Visitors::arrive(network, key.address);
    values["backends"]["own"]["podAnnotations"] = json!({"round": "2"});
    visitors.during("A rollout of 3 backends", || backends.roll(|| _ = run(&mut shop.helm_upgrade(&values))));
    scale_up_and_down(&backends, &mut visitors);
    let outage = visitors.outage_after("The Service was recreated", || recreate(&shop, &web_service()));
    visitors.assert_all_served();
    assert!(outage <= LONGEST_OUTAGE, "the outage lasted {outage:.1?}");
}
