//! Ten upgrades that each replace every pod, and how many guards the pods' tors have had by then.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::changes::Deployment;
use crate::installation::{Installation, await_address, with_the_class};
use crate::namespace::{Namespace, web_service};
use crate::support::guards::relays_in;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;
use crate::support::process::run;
use crate::support::wait_for;
use crate::visitors::Visitors;

/// Among so many closings of points, one is likely to cost this visitor three of these. The private network's own
/// timeout is 15 s, where a client of the public one learns about 2 s.
const RETURNING_VISITOR: &str = "CircuitBuildTimeout 4";

pub fn of_the_chart(network: &Network) {
    let shop = Namespace::create("chart-guards");
    let key = KeyFile::new(KeyFormat::Tor);
    shop.add_key(&key);
    shop.start_application();
    shop.apply(&web_service());
    let own = json!({"service": "web", "frontend": key.address.to_string(), "torrc": network.torrc(), "replicas": 2});
    let mut values = json!({"key": {"existingSecret": "key"}, "tor": {"extraConfig": network.torrc()}, "backends": {"own": own}});
    run(&mut shop.helm_upgrade(&values));
    let workloads = ["deployment/onionbraid", "deployment/onionbraid-backend"];
    let workloads = workloads.map(|name| Deployment::of(&shop, &shop.get(name)));
    roll_ten_times(
        &shop,
        workloads,
        Visitors::arrive_with(network, key.address, RETURNING_VISITOR),
        |round| {
            values["annotations"] = json!({"round": round.to_string()});
            run(&mut shop.helm_upgrade(&values));
        },
    );
}

pub fn of_the_controller(network: &Network) {
    let controller = Installation::start(network, 1);
    let shop = Namespace::create("shop");
    shop.start_application();
    shop.apply(&with_the_class(web_service()));
    let visitors = Visitors::arrive_with(network, await_address(&shop, "service/web"), RETURNING_VISITOR);
    roll_ten_times(
        &controller.namespace,
        [controller.replicas(), controller.backends()],
        visitors,
        |round| {
            controller.upgrade_with(&format!("controller.backendTemplate.annotations.round=r{round}"));
        },
    );
}

fn roll_ten_times(
    namespace: &Namespace,
    [main, backends]: [Deployment; 2],
    mut visitors: Visitors,
    mut upgrade: impl FnMut(u32) + Send,
) {
    let mut seen = [BTreeSet::new(), BTreeSet::new()];
    let mut count = || {
        for (workload, seen) in [&main, &backends].into_iter().zip(&mut seen) {
            let pods = workload.pod_names();
            let now: BTreeSet<_> =
                pods.iter().map(|pod| guards_of(&namespace.get(&format!("pod/{pod}")))).collect();
            assert_eq!(now.len(), pods.len(), "two of {pods:?} share their guards");
            seen.extend(now);
        }
        seen.each_ref().map(BTreeSet::len)
    };
    backends.await_pods(2);
    count();
    let mut counts = Vec::new();
    for round in 1..=10 {
        visitors.during(&format!("Upgrade {round}"), || backends.roll(|| main.roll(|| upgrade(round))));
        counts.push(count());
        println!(
            "  sets of guards so far, of the main pods and of the backends: {:?}",
            counts.last().unwrap()
        );
    }
    assert_eq!([counts[0], counts[9]], [[2, 3], [2, 3]]);
    visitors.assert_all_served();
}

/// The three that its tor prefers, in their order, which tells tors apart even among a dozen relays.
fn guards_of(pod: &Value) -> Vec<String> {
    let volumes = format!("/var/lib/kubelet/pods/{}/volumes", pod["metadata"]["uid"].as_str().unwrap());
    wait_for("tor to save its guards", 120, || {
        let found = Command::new("find").args([&volumes, "-name", "state"]).output().ok()?.stdout;
        let state = fs::read_to_string(String::from_utf8(found).ok()?.trim()).ok()?;
        Some(relays_in(&state).get(..3)?.to_vec())
    })
}
