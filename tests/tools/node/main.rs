//! What `scripts/test-node` runs inside its namespaces. Its arguments name the scenarios, and none means all.

#[path = "../../support/mod.rs"]
mod support;

mod changes;
mod chart_repairs;
mod controller;
mod guards;
mod ingress;
mod installation;
mod namespace;
mod node;
mod own_backends;
mod static_backends;
mod visitors;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Instant;

use node::Node;
use support::Scenario;
use support::network::Network;

const SCENARIOS: &[Scenario<Network>] = &[
    Scenario { name: "static-backends", run: static_backends::scenario },
    Scenario { name: "own-backends", run: own_backends::scenario },
    Scenario { name: "chart-repairs", run: chart_repairs::scenario },
    Scenario { name: "controller", run: controller::scenario },
    Scenario { name: "controller-closing", run: controller::closing },
    Scenario { name: "ingress", run: ingress::scenario },
    Scenario { name: "chart-guards", run: guards::of_the_chart },
    Scenario { name: "controller-guards", run: guards::of_the_controller },
];

fn main() -> ExitCode {
    let known: Vec<_> = SCENARIOS.iter().map(|scenario| scenario.name).collect();
    let asked: Vec<_> = std::env::args().skip(1).collect();
    if let Some(unknown) = asked.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("error: there is no scenario {unknown}; choose from {}", known.join(", "));
        return ExitCode::FAILURE;
    }

    let began = Instant::now();
    node::wire();
    let network = Network::launch_on(node::ADDRESS);
    let _node = Node::start();
    network.await_ready(|_| {});
    println!("The node and the Tor network were ready after {:.0?}.", began.elapsed());

    let mut exit_code = ExitCode::SUCCESS;
    for Scenario { name, run } in SCENARIOS {
        if !asked.is_empty() && !asked.iter().any(|wanted| wanted == name) {
            continue;
        }
        println!("\n=== {name}");
        let began = Instant::now();
        if catch_unwind(AssertUnwindSafe(|| run(&network))).is_ok() {
            println!("=== {name} passed in {:.0?}", began.elapsed());
        } else {
            println!("=== {name} FAILED after {:.0?}; see target/test-node/logs", began.elapsed());
            exit_code = ExitCode::FAILURE;
        }
    }
    exit_code
}
