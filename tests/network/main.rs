//! The real binary on a real private Tor network. The scenarios share one network and run side by side.

#[path = "../support/mod.rs"]
mod support;

mod agreement;
mod authentication;
mod availability;
mod backend;
mod deploys;
mod field_cases;
mod guards;
mod health_checks;
mod joining;
mod kubernetes_pod;
mod kubernetes_privacy;
mod many_backends;
mod ob_config;
mod onionbalance_takeover;
mod private_sites;
mod replicas;
mod restarts;
mod restricted_discovery;
mod spawned_tor;
mod torrc;

use std::process::ExitCode;

use support::network::Network;

fn main() -> ExitCode {
    let mut scenarios = scenarios![Network:
        agreement::both_of_tors_revision_counters_are_ours,
        agreement::tor_survives_a_fetch_from_a_relay_outside_its_consensus,
        availability::every_backend_is_reached_across_a_period_change,
        availability::restarts_of_backend_tor_and_daemon_are_survived,
        authentication::every_way_of_authenticating_works,
        field_cases::a_key_of_add_onion_has_the_address_that_tor_gives_it,
        field_cases::control_port_auto_is_followed_across_a_restart,
        field_cases::a_client_file_with_spare_bits_means_the_same_to_tor,
        field_cases::use_microdescriptors_0_is_named,
        field_cases::every_hsdir_is_found_through_a_filter_that_allows_only_md_all,
        spawned_tor::from_init_to_live_changes_with_a_tor_of_its_own,
        spawned_tor::its_own_tor_never_outlives_it,
        backend::every_kind_of_target_is_served_under_the_frontends_address,
        backend::a_name_is_waited_for_and_then_followed_with_the_same_points,
        backend::the_address_outlasts_restarts_and_its_tor_does_not,
        guards::ten_rollouts_over_a_shared_folder_use_the_guards_of_the_first,
        guards::a_backend_that_is_lent_none_says_so_and_serves_in_the_end,
        backend::an_address_that_has_lost_its_name_and_its_application_is_not_forwarded_to,
        backend::a_graceful_stop_on_a_slow_link_costs_no_guard,
        torrc::a_line_is_refused_if_tor_would_change_the_service_for_it_and_else_means_the_same,
        joining::every_backend_is_replaced_and_no_visit_fails_or_takes_20_s,
        joining::a_backend_that_fails_is_soon_unlisted_and_comes_back,
        joining::the_limit_or_a_second_signal_ends_the_wait,
        joining::a_backend_of_a_public_and_a_private_site_is_listed_by_neither_balancer,
        joining::a_hung_tor_is_reported_and_replaced,
        joining::a_leaving_backend_waits_for_each_balancer_and_finishes_a_download,
        deploys::the_rolling_deploy_script_loses_no_new_and_no_returning_visitor,
        deploys::a_backup_steps_in_and_a_withdrawn_service_fails_at_once,
        health_checks::a_killed_tor_and_a_stopped_application_leave_and_come_back,
        health_checks::a_passing_backend_that_restarts_is_soon_listed_with_its_new_points,
        health_checks::a_socks_policy_that_rejects_the_daemon_is_named,
        health_checks::a_socks_port_without_onion_traffic_is_named,
        health_checks::single_onion_mode_is_named,
        health_checks::an_https_site_is_checked_on_port_443,
        health_checks::a_backend_that_keeps_its_circuits_and_takes_no_new_visitors_leaves,
        health_checks::healthy_backends_stay_though_their_circuits_are_retired_every_30_s,
        ob_config::a_wrong_one_is_out_within_110_s_and_back_once_mended,
        ob_config::check_live_shows_nothing_to_visitors_and_leaves_tor_as_it_was,
        private_sites::one_that_loses_its_clients_is_closed_here_and_after_a_move_until_it_is_declared_public,
        private_sites::a_plain_tors_private_site_stays_private_however_its_key_is_taken_over,
        private_sites::a_backend_that_comes_to_serve_a_private_site_too_is_unlisted_for_the_public_one,
        private_sites::a_withdrawn_one_stays_so_when_its_overrides_file_is_cut_short_unmounted_or_not_restored,
        replicas::two_take_over_from_a_plain_tor_and_one_carries_on,
        restarts::no_visitor_is_lost_and_dead_backends_stay_out,
        restricted_discovery::only_authorized_clients_get_in_and_the_backend_is_hidden_too,
        many_backends::forty_backends_are_all_reached,
        many_backends::new_clients_are_served_while_every_backend_is_replaced,
        onionbalance_takeover::from_onionbalance_and_back_with_a_new_key,
        onionbalance_takeover::from_onionbalance_and_back_with_a_key_of_tors,
    ];
    if cfg!(feature = "kubernetes") && support::cluster::is_available() {
        scenarios.extend(scenarios![Network:
            kubernetes_pod::a_patched_status_leads_a_client_to_the_new_backend,
            kubernetes_privacy::a_stranger_gets_no_page_of_a_closed_service,
            kubernetes_privacy::a_stranger_gets_no_page_after_a_misspelt_restriction_under_tor_controller,
            guards::ten_rollouts_of_pods_use_the_guards_of_the_first,
        ]);
    }
    let launch = || {
        let network = Network::launch();
        network.await_ready(|_| {});
        network
    };
    let at_once = scenarios.len();
    support::run_sharing(launch, scenarios, at_once)
}
