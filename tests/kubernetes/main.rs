//! The real binary and the chart against a real API server, with a scripted tor.

#[path = "../support/mod.rs"]
mod support;

mod chart;
mod following;
mod outlasting;
mod reporting;

use std::process::ExitCode;

use support::cluster::{self, Cluster, Tenant, mount_secret};
use support::process::Process;
use support::scene::Scene;

fn main() -> ExitCode {
    let mut scenarios = scenarios![Cluster:
        chart::it_is_admitted_under_the_restricted_profile_and_passes_values_through,
        chart::only_a_change_that_needs_a_restart_rolls_the_pod,
        chart::its_config_and_its_role_are_enough_for_the_daemon,
        chart::values_that_make_no_sense_are_refused,
        following::only_our_own_backends_are_published,
        following::the_annotation_applies_live_and_a_bad_one_changes_nothing,
        following::weights_drains_and_checks_go_by_backend_name,
        following::a_secret_may_hold_a_delegation_and_clients,
        following::a_swapped_secret_is_picked_up,
        following::a_deleted_object_is_waited_for,
        outlasting::refusals_a_freeze_and_a_restart,
        outlasting::an_expired_version_and_a_silent_watch,
        reporting::events_tell_only_what_has_happened_and_fold,
        reporting::the_config_map_follows_confirmations_and_takes_nobody_elses_place,
    ];
    if !cluster::is_available() {
        scenarios.clear();
    }
    support::run_sharing(Cluster::launch, scenarios)
}

fn start(tenant: &Tenant, scene: &Scene) -> Process {
    mount_secret(&scene.install, &scene.key, &[]);
    scene.install.spawn(&mut tenant.pod("shop-tor-sa", &scene.install, &scene.tor.socket()))
}
