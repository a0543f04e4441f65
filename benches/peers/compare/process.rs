//! Each whole process, from its start to complete publication.

use std::path::Path;

use crate::Effort;
use crate::common::median;
use crate::common::stage::{Cost, Stage};
use crate::results::{Row, Unit};
use crate::support::daemon::binary;

pub fn compare(effort: Effort) -> Vec<Row> {
    // The last number is how often onionbalance runs, which takes a minute or more each time.
    let sizes = match effort {
        Effort::Full => {
            &[("1 service, 8 backends", 1, 8, 3), ("100 services, 3 backends each", 100, 3, 1)][..]
        }
        Effort::Smoke => &[("1 service, 8 backends", 1, 8, 1)][..],
    };
    let mut rows = Vec::new();
    for &(name, services, backends, rounds) in sizes {
        let (stage, mut ours, mut python) = (Stage::new(services, backends), Vec::new(), Vec::new());
        let run = |program: &Path| stage.finish(&stage.start(program, &[]));
        ours.extend((0..3).map(|_| run(&binary())));
        for _ in 0..rounds {
            python.push(run("onionbalance".as_ref()));
            ours.extend((0..2).map(|_| run(&binary())));
        }
        assert!(ours.iter().all(|cost| cost.unsent == 0));
        eprintln!("{name}: onionbalance left {} descriptors unsent", python[0].unsent);
        let mut add = |what: &str, unit, field: fn(&Cost) -> f64| {
            let [ours, python] = [&ours, &python].map(|costs| median(costs.iter().map(field)));
            rows.push(Row::beside_python(format!("{name}: {what}"), unit, ours, python));
        };
        add("wall time", Unit::Seconds, |cost| cost.wall_seconds);
        add("CPU", Unit::Seconds, |cost| cost.cpu_seconds);
        add("peak memory", Unit::Bytes, |cost| cost.peak_bytes);
    }
    rows
}
