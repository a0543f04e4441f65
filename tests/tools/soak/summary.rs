//! The figures of a soak, with the balanced service beside the plain one.

use std::fmt::Write;

use crate::record::{Circumstance, Client, Outcome, Record, Victim, Visit};
use crate::verdict::{Comparison, LEAST_CHANCE};

/// A visit that takes more seconds than this is counted as slow, and its client's log is kept.
pub const SLOW: f64 = 10.0;

/// Clients are grouped by what was down when they came. Going by all that was down before they left would put the
/// slow ones in every group, and would not give the two services the same clients.
pub fn print(record: &Record) {
    println!("\n{:<36}{:>8}{:>8}{:>8}  Seconds to the page", "", "", "", "Over");
    println!(
        "{:<36}{:>8}{:>8}{:>6} s{:>8}{:>8}{:>8}",
        "Clients", "Served", "Failed", SLOW, "median", "99%", "longest"
    );
    print_group(record, "All", |_| true);
    print_group(record, "A relay was down", |down| down == Some(Victim::Relay));
    print_group(record, "Every relay was up", |down| down != Some(Victim::Relay));
    print_group(record, "  and a backend down", |down| down.is_some_and(Victim::is_backend));
    print_group(record, "  and the daemon or its tor down", |down| {
        matches!(down, Some(Victim::Daemon | Victim::DaemonsTor))
    });
    print_group(record, "  and nothing down", |down| down.is_none());
    print_failures(record);

    let comparison = Comparison::of(record);
    println!(
        "\nCut off or with a relay down, only the balanced service failed {} clients, and only the plain one {}.",
        comparison.only_balanced, comparison.only_plain
    );
    println!(
        "If the two were equally good, the chance of that or worse would be {:.3}. Below {LEAST_CHANCE} the soak fails.",
        comparison.chance()
    );
    if let [first, .., last] = record.heap[..] {
        println!("The daemon's heap over the last two thirds: from {first:.2} to {last:.2} MiB");
    }
}

fn print_group(record: &Record, title: &str, includes: fn(Option<Victim>) -> bool) {
    let group =
        || record.clients.iter().filter(|client| includes(record.down_at(client.balanced.span.start)));
    println!("{title}");
    print_visits("balanced", &Vec::from_iter(group().map(|client| &client.balanced)));
    print_visits("plain", &Vec::from_iter(group().map(|client| &client.plain)));
}

fn print_visits(service: &str, visits: &[&Visit]) {
    let mut waits: Vec<_> =
        visits.iter().filter(|visit| visit.is_served()).map(|visit| visit.seconds()).collect();
    waits.sort_by(f64::total_cmp);
    let served = waits.len();
    let failed = visits.len() - served;
    let slow = waits.iter().filter(|wait| **wait > SLOW).count();
    print!("{service:>36}{served:>8}{failed:>8}{slow:>8}");
    if served > 0 {
        for percent in [50, 99, 100] {
            print!("{:>8.1}", waits[(served * percent).div_ceil(100) - 1]);
        }
    }
    println!();
}

fn print_failures(record: &Record) {
    let count = |is_counted: &dyn Fn(&Client) -> bool| {
        record.clients.iter().filter(|client| is_counted(client)).count()
    };
    println!("\n{:<52}{:>8}{:>8}", "Failed visits", "balanced", "plain");
    for (circumstance, title) in [
        (Circumstance::RelayDown, "A relay was down for some of the visit"),
        (Circumstance::CutOff, "Cut off by a backend's kill, and served on reload"),
        (Circumstance::Neither, "Neither"),
    ] {
        let balanced = count(&|client| record.balanced_failure(client) == Some(circumstance));
        let plain = count(&|client| record.plain_failure(client) == Some(circumstance));
        println!("{title:<52}{balanced:>8}{plain:>8}");
    }
    let balanced = count(&|client| client.balanced.outcome == Outcome::Failed);
    let plain = count(&|client| client.plain.outcome == Outcome::Failed);
    println!("{:<52}{balanced:>8}{plain:>8}", "Of all those, the reload failed too");

    let balanced = longest_outage(&Vec::from_iter(record.clients.iter().map(|client| &client.balanced)));
    let plain = longest_outage(&Vec::from_iter(record.clients.iter().map(|client| &client.plain)));
    println!("{:<52}{balanced:>8.1}{plain:>8.1}", "Longest outage, in seconds");
}

/// The longest time for which somebody had asked and nobody was served.
fn longest_outage(visits: &[&Visit]) -> f64 {
    let mut longest = 0.0;
    for visit in visits {
        let pages = visits.iter().filter(|other| other.is_served()).map(|other| other.span.end);
        let next_page = pages.filter(|time| *time >= visit.span.start).reduce(f64::min);
        longest = f64::max(longest, next_page.unwrap_or(visit.span.end) - visit.span.start);
    }
    longest
}

/// One line for each client, with tabs between the columns.
pub fn every_client(record: &Record) -> String {
    let mut text = "came\tdown\tbalanced\tseconds\tplain\tseconds\n".to_owned();
    for client in &record.clients {
        let came = client.balanced.span.start;
        let down = record.down_at(came).map_or("-".to_owned(), |victim| format!("{victim:?}"));
        _ = write!(text, "{came:.1}\t{down}");
        for visit in [&client.balanced, &client.plain] {
            _ = write!(text, "\t{:?}\t{:.2}", visit.outcome, visit.seconds());
        }
        text.push('\n');
    }
    text
}
