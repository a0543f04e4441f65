//! What `benches/peers/run` runs.

#[path = "../../common/mod.rs"]
mod common;
#[path = "../../../tests/support/mod.rs"]
mod support;

mod functions;
mod network;
mod process;
mod results;

use results::Row;

#[derive(Clone, Copy, PartialEq)]
enum Effort {
    Smoke,
    Full,
}

type Part = (&'static str, fn(Effort) -> Vec<Row>);

const PARTS: [Part; 3] =
    [("functions", functions::compare), ("process", process::compare), ("network", network::compare)];

fn main() {
    let (mut args, mut effort, mut chart, mut parts) =
        (std::env::args().skip(1), Effort::Full, None, Vec::new());
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--smoke" => effort = Effort::Smoke,
            "--chart" => chart = args.next(),
            name => parts.push(*PARTS.iter().find(|part| part.0 == name).expect("no such part or flag")),
        }
    }
    if parts.is_empty() {
        parts.extend(PARTS);
    }
    let mut rows = Vec::new();
    for (name, compare) in parts {
        eprintln!("==> measuring: {name}");
        let part = compare(effort);
        eprint!("{}", results::table(&part));
        rows.extend(part);
    }
    print!("{}", results::table(&rows));
    if let Some(path) = chart {
        std::fs::write(path, results::chart(&rows)).unwrap();
    }
}
