//! What happened, and the verdict on it. Times are in seconds from the start.

use std::ops::Range;
use std::process::ExitCode;

use crate::victims::Victim;

/// A visit that takes longer has sat out one of tor's timeouts.
pub const SLOW: f64 = 10.0;

#[derive(Default)]
pub struct Record {
    pub visits: Vec<Visit>,
    pub faults: Vec<Fault>,
    /// Anonymous memory in MiB, since the daemon last started. The kernel may drop pages of code at any time, which
    /// would hide a leak in the resident size.
    pub heap: Vec<f64>,
}

pub struct Visit {
    /// That of its first request.
    pub span: Range<f64>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Served,
    ServedOnReload,
    Failed,
}

pub struct Fault {
    pub victim: Victim,
    pub span: Range<f64>,
}

#[derive(PartialEq)]
enum Blame {
    KilledRelay,
    KilledBackend,
    Balancer,
}

impl Record {
    pub fn judge(&self) -> ExitCode {
        let (served, failed): (Vec<_>, Vec<_>) =
            self.visits.iter().partition(|visit| visit.outcome == Outcome::Served);
        let share = 100.0 * served.len() as f64 / self.visits.len() as f64;
        println!(
            "Served at the first try: {} of {} new clients ({share:.2}%)",
            served.len(),
            self.visits.len()
        );
        let count = |blame| failed.iter().filter(|visit| self.blame(visit) == blame).count();
        println!("Failed while a relay was down: {}", count(Blame::KilledRelay));
        println!("Cut off as a backend was killed, and served on reload: {}", count(Blame::KilledBackend));
        println!("Failed otherwise: {}", count(Blame::Balancer));

        let until_any_is_served = |visit: &Visit| {
            let ends = served.iter().map(|other| other.span.end).filter(|end| *end >= visit.span.start);
            ends.reduce(f64::min).unwrap_or(visit.span.end) - visit.span.start
        };
        let outage = self.visits.iter().map(until_any_is_served).fold(0.0, f64::max);
        println!("Longest outage, in which somebody had asked and nobody was served: {outage:.1} s");
        let mut waits: Vec<_> = served.iter().map(|visit| visit.span.end - visit.span.start).collect();
        waits.sort_by(f64::total_cmp);
        let [median, most, longest] = [50, 99, 100].map(|percent| waits[(waits.len() - 1) * percent / 100]);
        println!("Time to the page: median {median:.1} s, 99% within {most:.1} s, longest {longest:.1} s");
        println!("Served after over {SLOW} s: {}", waits.iter().filter(|wait| **wait > SLOW).count());
        let (first, last) = (self.heap[0], self.heap[self.heap.len() - 1]);
        println!("The daemon's heap over the last two thirds: from {first:.2} to {last:.2} MiB");
        if count(Blame::Balancer) == 0 && last < first + 0.5 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }

    fn blame(&self, visit: &Visit) -> Blame {
        let during = |fault: &&Fault| fault.span.start < visit.span.end && visit.span.start < fault.span.end;
        // No descriptor can save a connection whose other end dies.
        let broke_with =
            |fault: &Fault| visit.span.contains(&fault.span.start) && visit.span.end < fault.span.start + 2.0;
        let excuse = |fault: &Fault| match fault.victim {
            Victim::HsDir => Some(Blame::KilledRelay),
            Victim::OneBackend | Victim::TwoBackends
                if broke_with(fault) && visit.outcome == Outcome::ServedOnReload =>
            {
                Some(Blame::KilledBackend)
            }
            _ => None,
        };
        self.faults.iter().filter(during).find_map(excuse).unwrap_or(Blame::Balancer)
    }
}
