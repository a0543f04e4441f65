//! Each whole process, from its start to complete publication.

use std::path::Path;

use crate::Effort;
use crate::common::median;
use crate::common::stage::{Cost, Stage};
use crate::results::{Row, Unit};
use crate::support::daemon::binary;

struct Size {
    name: &'static str,
    services: usize,
    backends: usize,
}

/// Before and after each run of onionbalance. Ours are so short that a few would sample only one moment of a machine
/// whose speed varies.
const RUNS_AROUND_PYTHON: usize = 10;

const SMALL: Size = Size { name: "1 service, 8 backends", services: 1, backends: 8 };
const LARGE: Size = Size { name: "100 services, 3 backends each", services: 100, backends: 3 };

pub fn compare(effort: Effort) -> Vec<Row> {
    // onionbalance takes a minute or more each time.
    let (sizes, python_runs) = match effort {
        Effort::Full => (vec![SMALL, LARGE], 3),
        Effort::Smoke => (vec![SMALL], 1),
    };
    let mut rows = Vec::new();
    for Size { name, services, backends } in sizes {
        let stage = Stage::new(services, backends);
        let mut ours = Vec::new();
        let mut python = Vec::new();
        let run = |program: &Path| stage.finish(&stage.start(program, &[]));
        ours.extend((0..RUNS_AROUND_PYTHON).map(|_| run(&binary())));
        for _ in 0..python_runs {
            python.push(run("onionbalance".as_ref()));
            ours.extend((0..RUNS_AROUND_PYTHON).map(|_| run(&binary())));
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
