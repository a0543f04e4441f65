//! The real binary on a real private Tor network. The scenarios share one network and run side by side.

#[path = "../support/mod.rs"]
mod support;

mod balancing;
mod logging_in;
mod operating;
mod switching;

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use libtest_mimic::{Arguments, Trial};
use support::network::Network;

macro_rules! scenarios {
    ($($module:ident::$name:ident),* $(,)?) => {
        [$((concat!(stringify!($module), "::", stringify!($name)), $module::$name as fn(&Network))),*]
    };
}

fn main() -> ExitCode {
    let scenarios = scenarios![
        balancing::every_backend_is_reached_across_a_period_change,
        balancing::restarts_of_backend_tor_and_daemon_are_survived,
        logging_in::every_way_of_authenticating_works,
        operating::from_init_to_live_changes_with_a_tor_of_its_own,
        operating::its_own_tor_never_outlives_it,
        switching::from_onionbalance_and_back_no_upload_is_refused,
    ];
    // Started by the first scenario that runs, and stopped when the last has let go of it.
    let shared = Arc::new(OnceLock::new());
    let trials = scenarios.map(|(name, scenario)| {
        let shared = shared.clone();
        Trial::test(name, move || {
            let network = shared.get_or_init(Network::launch);
            network.await_ready(|_| {});
            scenario(network);
            Ok(())
        })
    });
    let mut arguments = Arguments::from_args();
    // They spend their time waiting, so the number of cores is no guide.
    arguments.test_threads.get_or_insert(trials.len());
    libtest_mimic::run(&arguments, trials.into()).exit_code()
}
