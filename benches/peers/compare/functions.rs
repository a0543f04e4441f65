//! Each operation on equal work, with the implementations taking turns so that a noisy machine hits them alike.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Instant;

use onionbraid::descriptor::Audience;

use crate::Effort;
use crate::arti_judges::{arti, have_arti_judge, ours, save};
use crate::common::cases::{self, Work};
use crate::common::median;
use crate::results::{Row, Unit};
use crate::support::process::run;
use crate::support::recorded::Sample;
use crate::support::scripted::ScriptedTor;
use crate::support::{in_project, scratch};

pub fn compare(effort: Effort) -> Vec<Row> {
    let folder = scratch();
    let tor = ScriptedTor::start(9000, &[]);
    have_arti_judge(folder.path());
    let samples = [("backend", Sample::named("plain")), ("frontend", ours(16, Audience::Everyone))];
    let samples = samples.map(|(name, sample)| save(&folder.path().join(name), &sample));
    let repeats = if effort == Effort::Full { 7 } else { 1 };
    let seconds = if effort == Effort::Full { 0.5 } else { 0.0 };

    let mut cases = cases::all();
    let mut times = BTreeMap::<_, Vec<f64>>::new();
    let mut note =
        |who: &'static str, case: &str, time| times.entry((who, case.to_owned())).or_default().push(time);
    for _ in 0..repeats {
        for case in &mut cases {
            note("ours", case.name, time(seconds, &mut case.ours));
        }
        let arti = run(arti().args(["time", &seconds.to_string()]).args(&samples));
        let mut python = Command::new(in_project("target/tools/onionbalance/bin/python"));
        python
            .arg(in_project("benches/peers/python_peer.py"))
            .arg(seconds.to_string())
            .args(&samples)
            .arg(tor.socket());
        for (who, output) in [("arti", arti), ("python", run(&mut python))] {
            for (case, time) in output.lines().map(|line| line.split_once(' ').unwrap()) {
                note(who, case, time.parse().unwrap());
            }
        }
    }
    let titles = [
        ("verify", "Verify and decrypt a backend's descriptor"),
        ("refetch", "The same bytes fetched again"),
        ("build", "Build with 16 points, nothing cached"),
        ("rebuild", "Rebuild after one backend changed"),
        ("consensus", "A new consensus with 2% changed, to both rings"),
    ];
    let row = |(case, title): (&str, &str)| {
        let of = |who| times.get(&(who, case.to_owned())).map(|times| median(times.iter().copied()));
        Row {
            what: title.to_owned(),
            unit: Unit::Seconds,
            ours: of("ours").unwrap(),
            arti: of("arti"),
            python: of("python"),
        }
    };
    titles.map(row).into()
}

/// The median for one call. Calls too quick for the clock are timed in batches.
fn time(seconds: f64, work: &mut Work) -> f64 {
    let mut batch = |calls: u32| {
        let start = Instant::now();
        for _ in 0..calls {
            work();
        }
        start.elapsed().as_secs_f64() / f64::from(calls)
    };
    let calls = if batch(10) < 1e-5 { 10_000 } else { 1 };
    let start = Instant::now();
    let mut times = Vec::new();
    while times.is_empty() || start.elapsed().as_secs_f64() < seconds {
        times.push(batch(calls));
    }
    median(times)
}
