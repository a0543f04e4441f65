//! The real binary and the chart against a real API server, with a scripted tor.

#[path = "../support/mod.rs"]
mod support;

mod api_outages;
mod balanced_service;
mod chart;
mod events_and_config_map;
mod promises;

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
        balanced_service::only_our_own_backends_are_published,
        balanced_service::the_annotation_applies_live_and_a_bad_one_changes_nothing,
        balanced_service::weights_drains_and_checks_go_by_backend_name,
        balanced_service::a_secret_may_hold_a_delegation_and_clients,
        balanced_service::a_swapped_secret_is_picked_up,
        balanced_service::a_deleted_object_is_waited_for,
        api_outages::refusals_a_freeze_and_a_restart,
        api_outages::an_expired_version_and_a_silent_watch,
        events_and_config_map::events_and_the_config_map_say_whether_visitors_get_a_page,
        events_and_config_map::events_name_a_wrong_ob_config,
        events_and_config_map::events_tell_only_what_has_happened_and_fold,
        events_and_config_map::the_config_map_follows_confirmations_and_takes_nobody_elses_place,
        promises::the_charts_defaults_stay,
        promises::every_value_of_the_chart_takes_effect,
        promises::the_values_for_tor_controller_take_effect,
        promises::every_setting_of_the_annotation_takes_effect,
        promises::the_pods_flags_name_the_object_the_key_and_the_config_map,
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
