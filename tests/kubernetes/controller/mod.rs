//! `onionbraid controller`. Each scenario has a controller of its own, which may serve only that scenario's namespaces.

mod api;
mod controller_changes;
mod controller_keys;
mod controller_load;
mod controller_manual;
mod controller_replicas;
mod controller_status;
mod controller_tenants;
mod pods;
mod site;

use crate::support::Scenario;
use crate::support::cluster::Cluster;

pub fn scenarios() -> Vec<Scenario<Cluster>> {
    crate::scenarios![Cluster:
        controller_status::only_services_that_ask_are_served,
        controller_status::the_address_appears_once_it_is_confirmed_and_stays_through_trouble,
        controller_status::a_refused_write_is_told_and_tried_again,
        controller_status::a_refused_template_is_only_a_warning_for_a_published_service,
        controller_status::a_near_miss_is_told_once,
        controller_status::the_alerts_use_only_metrics_and_reasons_that_exist,
        controller_changes::what_is_edited_or_deleted_is_put_right_and_rest_causes_no_writes,
        controller_changes::ports_and_the_image_roll_the_backends_and_settings_do_not,
        controller_changes::weights_and_a_health_check_in_the_annotation_take_effect,
        controller_changes::backends_go_with_their_service_and_the_address_comes_back,
        controller_changes::a_recreated_service_does_not_join_the_pods_that_are_ending,
        controller_changes::the_template_reaches_the_pods_and_a_bad_one_is_refused,
        controller_keys::a_key_or_a_delegation_can_be_put_there_beforehand,
        controller_keys::an_unreadable_key_is_never_replaced,
        controller_keys::a_key_that_vanishes_is_an_alarm_and_can_be_restored,
        controller_keys::a_key_in_memory_outlasts_its_service,
        controller_manual::changing_one_entry_of_a_key_secret_keeps_the_others,
        controller_manual::a_backup_restores_every_key_and_a_failed_one_harms_no_other,
        controller_tenants::an_annotation_can_name_no_file_and_no_host,
        controller_tenants::a_private_service_is_never_published_in_the_open,
        controller_tenants::only_the_administrator_makes_a_private_service_public,
        controller_tenants::names_stay_apart_and_limits_hold,
        controller_replicas::both_publish_and_one_writes,
        controller_replicas::a_replica_without_tor_says_so_and_gives_way,
        controller_replicas::an_api_server_that_is_away_changes_nothing_that_is_published,
        controller_load::many_services,
    ]
}
