//! What `benches/peers/run` runs.

#[path = "../../common/mod.rs"]
mod common;
#[path = "../../../tests/support/mod.rs"]
mod support;

mod arti_judges;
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

#[derive(Clone, Copy)]
struct Part {
    name: &'static str,
    compare: fn(Effort) -> Vec<Row>,
}

const PARTS: [Part; 3] = [
    Part { name: "functions", compare: functions::compare },
    Part { name: "process", compare: process::compare },
    Part { name: "network", compare: network::compare },
];

fn main() {
    let mut args = std::env::args().skip(1);
    let mut effort = Effort::Full;
    let mut chart = None;
    let mut parts = Vec::new();
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--smoke" => effort = Effort::Smoke,
            "--chart" => chart = args.next(),
            name => parts.push(*PARTS.iter().find(|part| part.name == name).expect("no such part or flag")),
        }
    }
    if parts.is_empty() {
        parts.extend(PARTS);
    }
    let mut rows = Vec::new();
    for Part { name, compare } in parts {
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
