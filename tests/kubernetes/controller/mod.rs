//! `onionbraid controller`. Each scenario has a controller of its own, which may serve only that scenario's namespaces.

mod api;
mod controller_addresses;
mod controller_changes;
mod controller_guards;
mod controller_keys;
mod controller_load;
mod controller_manual;
mod controller_namespaces;
mod controller_ports;
mod controller_privacy;
mod controller_promises;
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
        controller_guards::a_backend_gets_those_of_its_predecessor_and_no_others,
        controller_keys::a_key_or_a_delegation_can_be_put_there_beforehand,
        controller_keys::an_unreadable_key_is_never_replaced,
        controller_keys::a_key_that_vanishes_is_an_alarm_and_can_be_restored,
        controller_keys::a_key_in_memory_outlasts_its_service,
        controller_addresses::a_pinned_address_waits_for_its_key_and_takes_no_other,
        controller_addresses::a_lost_key_stays_an_alarm_until_the_address_is_given_up,
        controller_addresses::a_replica_without_the_lease_gives_back_the_key_that_only_it_has,
        controller_addresses::deleting_by_label_takes_no_key,
        controller_addresses::of_two_controllers_one_serves_a_service_and_keeps_it,
        controller_ports::node_ports_and_unnamed_ports_get_no_first_address,
        controller_ports::a_later_port_or_a_lost_annotation_opens_nothing,
        controller_ports::what_an_earlier_version_serves_keeps_its_address_and_its_ports,
        controller_ports::backends_that_forward_to_a_released_cluster_ip_are_stopped_at_once,
        controller_privacy::a_new_service_that_looks_private_is_never_public,
        controller_privacy::a_public_service_is_closed_and_opens_only_when_told,
        controller_privacy::a_service_is_closed_without_its_backends_or_without_its_key,
        controller_promises::a_releases_objects_keep_their_addresses_their_secrets_and_their_backends,
        controller_promises::its_objects_its_status_and_its_metrics_keep_their_names,
        controller_promises::each_reason_and_warning_keeps_its_name,
        controller_namespaces::large_annotations_elsewhere_take_no_memory,
        controller_namespaces::a_namespace_that_it_may_not_read_holds_up_no_other_and_loses_its_backends,
        controller_namespaces::what_others_write_into_a_service_holds_up_none,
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
