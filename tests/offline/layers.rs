//! Imports run one way, and the core has no IO.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::in_project;

/// Each may use only those before it.
const LAYERS: [&str; 14] = [
    "time",
    "encoding",
    "crypto",
    "descriptor",
    "directory",
    "config",
    "balancer",
    "clock",
    "control",
    "source",
    "health",
    "report",
    "daemon",
    "cli",
];
const PURE: [&str; 6] = ["time", "encoding", "crypto", "descriptor", "directory", "balancer"];
const IO: [&str; 14] = [
    "tokio",
    "tracing",
    "std::fs",
    "std::net",
    "std::io",
    "std::env",
    "std::thread",
    "std::process",
    "SystemTime",
    "Instant",
    "rand::rng(",
    "rand::random",
    "print",
    "Reading",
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
        }
    }
}

#[test]
fn the_core_has_no_io_no_clock_and_no_randomness_of_its_own() {
    for (path, text) in PURE.iter().flat_map(|module| code(module)) {
        let starts_a_word = |(at, _): (usize, _)| !text[..at].ends_with(char::is_alphanumeric);
        assert_eq!(IO.iter().find(|name| text.match_indices(*name).any(starts_a_word)), None, "{path:?}");
    }
}
