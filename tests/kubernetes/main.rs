//! The real binary and the chart against a real API server, with a scripted tor.

#[path = "../support/mod.rs"]
mod support;

mod api_outages;
mod balanced_service;
mod chart;
mod chart_backends;
mod chart_controller;
mod chart_guards;
mod chart_pod;
mod chart_release;
mod chart_values;
mod controller;
mod endpoint_slices;
mod events_and_config_map;
mod promises;

use std::process::ExitCode;

use support::cluster::{self, Cluster, Tenant, mount_secret};
use support::process::Process;
use support::scene::Scene;

/// With many more, helm and kubectl starve the API server on a small machine.
const AT_ONCE: usize = 16;

fn main() -> ExitCode {
    let mut scenarios = scenarios![Cluster:
        chart::it_is_admitted_under_the_restricted_profile_and_passes_values_through,
        chart::only_a_change_that_needs_a_restart_rolls_the_pod,
        chart::its_config_and_its_role_are_enough_for_the_daemon,
        chart::values_that_make_no_sense_are_refused,
        chart_backends::an_upgrade_keeps_their_number_and_their_secret,
        chart_backends::they_have_time_to_leave_and_only_the_balancer_can_join_them,
        chart_backends::their_values_take_effect,
        chart_backends::the_balancer_finds_them_with_the_charts_role_and_config,
        chart_backends::values_that_make_no_sense_are_refused,
        chart_controller::it_runs_with_the_charts_arguments_files_and_rights,
        chart_controller::its_rights_on_secrets_and_deployments_stop_at_its_namespace,
        chart_controller::its_rights_on_services_stop_at_the_namespaces_that_it_serves,
        chart_controller::helm_template_opens_every_namespace_only_when_told,
        chart_controller::a_change_for_the_backends_restarts_it_and_their_owner_stays,
        chart_controller::an_upgrade_neither_forgets_the_namespaces_nor_takes_a_bad_quantity,
        chart_controller::prometheus_takes_the_alert_rules,
        chart_guards::ten_rollouts_use_the_guards_of_the_first,
        chart_guards::a_place_is_held_by_one_pod_until_that_has_ended,
        chart_guards::a_missing_secret_is_waited_for_and_a_damaged_one_is_mended,
        chart_guards::a_balancer_gets_at_no_other_secret_and_only_its_keepers_have_a_token,
        chart_pod::it_starts_without_backends_and_its_probes_follow_tor,
        chart_pod::paths_in_the_settings_start_from_the_keys_secret,
        chart_pod::the_hook_before_an_upgrade_fails_on_a_malformed_address,
        chart_pod::an_upgrade_that_forgets_the_key_or_the_backends_is_refused,
        chart_pod::helm_test_asks_whether_clients_can_find_the_service,
        chart_pod::an_unready_pod_can_be_evicted,
        chart_pod::persistence_gives_each_tor_a_volume_of_its_own,
        chart_pod::an_external_tor_takes_the_place_of_the_sidecar,
        chart_values::only_an_image_that_the_user_has_named_is_pulled,
        chart_values::a_digest_pins_only_its_own_image,
        chart_values::the_ids_can_be_left_to_the_cluster_and_a_crash_gives_its_reason,
        chart_values::extras_reach_the_pod,
        chart_values::names_and_the_service_account_can_be_chosen,
        chart_values::it_works_as_a_subchart,
        chart_values::each_released_chart_can_be_upgraded_with_reuse_values,
        balanced_service::only_our_own_backends_are_published,
        balanced_service::the_annotation_applies_live_and_a_bad_one_changes_nothing,
        balanced_service::weights_drains_and_checks_go_by_backend_name,
        balanced_service::a_direct_check_needs_the_flag_and_the_other_settings_do_not,
        balanced_service::what_looks_meant_to_make_it_private_closes_it,
        balanced_service::a_secret_may_hold_a_delegation_and_clients,
        balanced_service::clients_in_the_secret_keep_it_private_and_its_check_goes_through_the_pods_loopback,
        balanced_service::a_swapped_secret_is_picked_up,
        balanced_service::a_deleted_object_is_waited_for,
        api_outages::refusals_a_freeze_and_a_restart,
        api_outages::an_expired_version_and_a_silent_watch,
        api_outages::a_server_that_asks_for_a_pause_gets_it,
        api_outages::a_watch_that_ends_at_once_is_not_reopened_at_once,
        endpoint_slices::every_pod_of_the_service_joins_and_an_outage_changes_nothing,
        events_and_config_map::events_and_the_config_map_say_whether_visitors_get_a_page,
        events_and_config_map::events_name_a_wrong_ob_config,
        events_and_config_map::events_tell_only_what_has_happened_and_fold,
        events_and_config_map::the_config_map_follows_confirmations_and_takes_nobody_elses_place,
        events_and_config_map::replicas_count_each_occurrence_once,
        events_and_config_map::a_later_pod_adds_to_the_count_of_an_earlier_one,
        events_and_config_map::a_ready_replica_overrules_an_unready_one_while_it_lives,
        events_and_config_map::what_a_dead_replica_wrote_is_put_right,
        promises::the_charts_defaults_stay,
        promises::every_value_of_the_chart_takes_effect,
        promises::the_values_for_tor_controller_take_effect,
        promises::every_value_of_a_release_is_still_there_with_its_default,
        promises::the_values_for_the_controller_take_effect,
        promises::the_values_for_own_backends_take_effect,
        promises::the_values_for_names_extras_and_tors_place_take_effect,
        promises::every_setting_of_the_annotation_takes_effect,
        promises::the_pods_flags_name_the_object_the_key_and_the_config_map,
    ];
    scenarios.extend(controller::scenarios());
    if !cluster::is_available() {
        scenarios.clear();
    }
    support::run_sharing(Cluster::launch, scenarios, AT_ONCE)
}

fn start(tenant: &Tenant, scene: &Scene) -> Process {
    mount_secret(&scene.install, &scene.key, &[]);
    scene.install.spawn(&mut tenant.pod("shop-tor-sa", &scene.install, &scene.tor.socket()))
}
