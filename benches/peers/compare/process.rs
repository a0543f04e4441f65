//! Each whole process, from its start to complete publication.

use std::path::Path;

use crate::Effort;
use crate::results::{Row, Unit};
use crate::shared::median;
use crate::shared::stage::{Cost, Stage};
use crate::support::daemon::binary;

pub fn compare(effort: Effort) -> Vec<Row> {
    let (sizes, rounds) = match effort {
        Effort::Full => {
            (&[("1 service, 8 backends", 1, 8), ("100 services, 3 backends each", 100, 3)][..], 3)
        }
        Effort::Smoke => (&[("1 service, 8 backends", 1, 8)][..], 1),
    };
    let mut rows = Vec::new();
    for &(name, services, backends) in sizes {
        let (stage, mut ours, mut python) = (Stage::new(services, backends), Vec::new(), Vec::new());
        let run = |program: &Path| stage.finish(&stage.start(program, &[]));
        for _ in 0..rounds {
            ours.extend((0..rounds).map(|_| run(&binary())));
            python.push(run("onionbalance".as_ref()));
        }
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
