//! Imports between the folders of `src` run one way, and the core has no IO.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::in_project;

/// Each may use only those before it.
const LAYERS: [&str; 21] = [
    "time",
    "encoding",
    "crypto",
    "descriptor",
    "directory",
    "config",
    "balancer",
    "clock",
    "listen",
    "save",
    "signals",
    "control",
    "guards",
    "join",
    "discovery",
    "health",
    "report",
    "backend",
    "controller",
    "daemon",
    "cli",
];
/// Those above the edge. Of these only `config` may read files.
const CORE: &[&str] = LAYERS.split_at(7).0;
const FILES: &[&str] = &["std::fs", "std::io", "read_file", "read_secret", "status_socket_in"];
const OUTSIDE_WORLD: &[&str] = &[
    // Grouped imports would hide the others.
    "std::{",
    "tokio",
    "tracing",
    "TcpStream",
    "TcpListener",
    "UdpSocket",
    "ToSocketAddrs",
    "unix::net",
    "std::env",
    "std::thread",
    "std::process",
    "SystemTime",
    "Instant",
    "Timestamp::now",
    "rand::rng(",
    "rand::random",
    "make_rng",
    "print",
    "eprint",
];

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// Each file of a module, less its comments and tests.
fn code(module: &str) -> Vec<(PathBuf, String)> {
    let sources =
        files(&in_project("src").join(module)).into_iter().filter(|path| !path.ends_with("tests.rs"));
    let read = |path: PathBuf| {
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
        (path, lines.filter(|line| !line.trim_start().starts_with("//")).collect())
    };
    sources.map(read).collect()
}

#[test]
fn imports_run_one_way() {
    assert_eq!(fs::read_dir(in_project("src")).unwrap().count(), LAYERS.len() + ["lib.rs", "main.rs"].len());
    for (rank, module) in LAYERS.iter().enumerate() {
        for (path, text) in code(module) {
            for rest in text.split("crate::").skip(1) {
                assert!(
                    LAYERS[..=rank].iter().any(|lower| rest.starts_with(lower)),
                    "{path:?} uses {rest:.30}"
                );
            }
            let parts = path.strip_prefix(in_project("src")).unwrap().iter().filter(|part| *part != "mod.rs");
            assert!(
                !text.contains(&"super::".repeat(parts.count())),
                "{path:?} leaves its module by `super`"
            );
        }
    }
}

#[test]
fn the_core_has_no_io_no_clock_and_no_randomness_of_its_own() {
    for module in CORE {
        let barred = [OUTSIDE_WORLD, if *module == "config" { &[] } else { FILES }].concat();
        for (path, text) in code(module) {
            let is_used = |name: &&str| {
                let starts_a_word = |(at, _): (usize, _)| !text[..at].ends_with(char::is_alphanumeric);
                text.match_indices(name).any(starts_a_word)
            };
            assert_eq!(barred.iter().copied().find(is_used), None, "{path:?}");
        }
    }
}
