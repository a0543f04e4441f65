//! What `onionbraid controller` adds to the daemon's report.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ControllerState {
    pub has_read_cluster: bool,
    /// This replica holds the Lease.
    pub is_writer: bool,
    /// How many Services have each reason in their condition `onionbraid/Ready`.
    pub services: Vec<(&'static str, usize)>,
}

impl ControllerState {
    pub(super) fn register(&self, registry: &mut Registry) {
        let is_writer = ConstGauge::new(i64::from(self.is_writer));
        registry.register("controller_writer", "1 if this replica holds the Lease", is_writer);
        let services = Family::<[(&str, &str); 1], Gauge>::default();
        for &(reason, count) in &self.services {
            services.get_or_create(&[("reason", reason)]).set(count as i64);
        }
        registry.register("controller_services", "Services, by why they are ready or not", services);
    }
}
