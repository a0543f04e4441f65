//! Whether a soak has passed. Every visit counts.
//!
//! A visit to the balanced service may not fail at all, unless a relay was down or a backend was killed under it. No
//! onion service is proof against those, so there the balanced service is held to what the plain one achieved with
//! the same clients.

use super::record::{Circumstance, Record};

/// The clients for whom one service failed in such a circumstance and the other did not.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Comparison {
    pub only_balanced: u32,
    pub only_plain: u32,
}

impl Comparison {
    pub fn of(record: &Record) -> Self {
        let mut comparison = Self::default();
        for client in &record.clients {
            let balanced_failed = matches!(
                record.balanced_failure(client),
                Some(Circumstance::RelayDown | Circumstance::CutOff)
            );
            let plain_failed = record.plain_failure(client) == Some(Circumstance::RelayDown);
            if balanced_failed && !plain_failed {
                comparison.only_balanced += 1;
            } else if plain_failed && !balanced_failed {
                comparison.only_plain += 1;
            }
        }
        comparison
    }

    /// The chance of a result at least this bad for the balanced service, if the two were equally good and each of
    /// these failures fell on either as a coin does. This is the one-sided sign test.
    pub fn chance(&self) -> f64 {
        let tosses = self.only_balanced + self.only_plain;
        // In logarithms, since the first term is 2 to the power of minus `tosses`.
        let mut log_term = f64::from(tosses) * 0.5_f64.ln();
        let mut sum = 0.0;
        for on_plain in 0..=self.only_plain {
            sum += log_term.exp();
            log_term += (f64::from(tosses - on_plain) / f64::from(on_plain + 1)).ln();
        }
        sum
    }
}

/// Why the soak has failed. It has passed if there is no reason.
pub fn objections(record: &Record) -> Vec<String> {
    let mut objections = Vec::new();
    let clients = &record.clients;

    let unexplained = clients
        .iter()
        .filter(|client| record.balanced_failure(client) == Some(Circumstance::Neither))
        .count();
    if unexplained > 0 {
        objections.push(format!("{unexplained} visits failed with every relay up, and were not cut off"));
    }

    let comparison = Comparison::of(record);
    if comparison.chance() < LEAST_CHANCE {
        objections.push(format!(
            "the balanced service did worse than the plain one, by {} failures to {}",
            comparison.only_balanced, comparison.only_plain
        ));
    }

    let plain_served = clients.iter().filter(|client| client.plain.is_served()).count();
    if plain_served as f64 <= LEAST_PLAIN_SHARE * clients.len() as f64 {
        objections.push(format!(
            "the plain service served only {plain_served} of {} clients, so it is no yardstick",
            clients.len()
        ));
    }

    match record.heap_growth() {
        Some(growth) if growth < MOST_HEAP_GROWTH => {}
        Some(growth) => objections.push(format!("the daemon's heap grew by {growth:.2} MiB")),
        None => objections.push("the run was too short to measure the daemon's heap twice".to_owned()),
    }
    objections
}

/// Seven failures to none are less likely than this, and so are ten to one.
pub const LEAST_CHANCE: f64 = 0.01;
/// A relay is down for a seventh of the run, so a plain service that does worse than this has some other trouble.
const LEAST_PLAIN_SHARE: f64 = 0.75;
/// In MiB.
const MOST_HEAP_GROWTH: f64 = 0.5;
