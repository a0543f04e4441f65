//! The real binary on a real private Tor network. The scenarios share one network and run side by side.

#[path = "../support/mod.rs"]
mod support;

mod balancing;
mod clustered;
mod logging_in;
mod operating;
mod switching;

use std::process::ExitCode;

use support::network::Network;

fn main() -> ExitCode {
    let mut scenarios = scenarios![Network:
        balancing::every_backend_is_reached_across_a_period_change,
        balancing::restarts_of_backend_tor_and_daemon_are_survived,
        logging_in::every_way_of_authenticating_works,
        operating::from_init_to_live_changes_with_a_tor_of_its_own,
        operating::its_own_tor_never_outlives_it,
        switching::from_onionbalance_and_back_no_upload_is_refused,
    ];
    if cfg!(feature = "kubernetes") && support::cluster::is_available() {
        scenarios.extend(scenarios![Network: clustered::a_patched_status_leads_a_client_to_the_new_backend]);
    }
    let launch = || {
        let network = Network::launch();
        network.await_ready(|_| {});
        network
    };
    support::run_sharing(launch, scenarios)
}
