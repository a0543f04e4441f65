//! The metrics that show how well tor and the checks keep up.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::balancer::{LoadSnapshot, Priority};

type ByPriority<M> = Family<[(&'static str, &'static str); 1], M>;

pub(super) fn register(registry: &mut Registry, load: &LoadSnapshot) {
    let length = ByPriority::<Gauge>::default();
    let longest_wait = ByPriority::<Gauge<f64, AtomicU64>>::default();
    let turns = ByPriority::<Counter>::default();
    let waited = ByPriority::<Counter<f64, AtomicU64>>::default();
    for queue in &load.queues {
        let label = [("priority", priority_name(queue.priority))];
        length.get_or_create(&label).set(queue.length as i64);
        longest_wait.get_or_create(&label).set(queue.longest_wait.as_secs_f64());
        turns.get_or_create(&label).inc_by(queue.turns);
        waited.get_or_create(&label).inc_by(queue.waited.as_secs_f64());
    }
    registry.register("queue_length", "Services and backends that wait to send a request", length);
    registry.register("queue_longest_wait_seconds", "How long the first of them has waited", longest_wait);
    registry.register("queue_turns", "Turns to send a request that have been given", turns);
    registry.register("queue_wait_seconds", "How long those turns were waited for", waited);

    let open = ConstGauge::new(load.open_requests as i64);
    registry.register("requests_open", "Fetches and uploads that await an answer", open);
    let window = ConstGauge::new(load.window as i64);
    registry.register("circuit_window", "How many circuits tor is given to build at once", window);
    let delay = ConstGauge::new(load.probe_delay.as_secs_f64());
    registry.register("probe_delay_seconds", "How long the most overdue probe has waited to start", delay);
}

fn priority_name(priority: Priority) -> &'static str {
    match priority {
        Priority::Failover => "failover",
        Priority::Unpublished => "unpublished",
        Priority::Change => "change",
        Priority::Spare => "spare",
        Priority::Routine => "routine",
    }
}
