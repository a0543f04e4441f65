//! What the tests, the demo and the benchmarks share.

// Each of them uses only a part.
#![allow(dead_code)]

pub mod annotation;
pub mod circuits;
pub mod cluster;
pub mod controller;
pub mod daemon;
pub mod delay;
pub mod guards;
pub mod join_wire;
pub mod joining;
pub mod keys;
pub mod name_server;
pub mod network;
pub mod process;
pub mod promised;
pub mod recorded;
pub mod samples;
pub mod scene;
pub mod scripted;
pub mod scripted_backend;
pub mod scripted_client;
pub mod socks;
pub mod synthetic;
pub mod visits;
pub mod web;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use libtest_mimic::{Arguments, Trial};

/// Once set, every wait unwinds, which stops the processes and removes the files on its way.
pub static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Polls until `probe` gives a value, and fails after `seconds`.
#[track_caller]
pub fn wait_for<T>(what: &str, seconds: u64, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if INTERRUPTED.load(Ordering::Relaxed) {
            std::panic::resume_unwind(Box::new("interrupted"));
        }
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed().as_secs() < seconds, "waited {seconds} s in vain for {what}");
        std::thread::sleep(
            (start.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(250)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, seconds: u64, mut condition: impl FnMut() -> bool) {
    wait_for(what, seconds, || condition().then_some(()));
}

/// A private folder with a path short enough for Unix sockets.
pub fn scratch() -> tempfile::TempDir {
    use std::os::unix::fs::PermissionsExt;
    let private = std::fs::Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("onionbraid-").permissions(private).tempdir_in("/tmp").unwrap()
}

/// Names each scenario after its function.
#[macro_export]
macro_rules! scenarios {
    ($shared:ty: $($module:ident::$name:ident),* $(,)?) => {
        vec![$($crate::support::Scenario::<$shared> {
            name: concat!(stringify!($module), "::", stringify!($name)),
            run: $module::$name,
        }),*]
    };
}

pub struct Scenario<T> {
    pub name: &'static str,
    pub run: fn(&T),
}

/// Runs scenarios side by side. What they share is launched by the first that runs, and stopped after the last.
pub fn run_sharing<T: Send + Sync + 'static>(
    launch: fn() -> T,
    scenarios: Vec<Scenario<T>>,
    at_once: usize,
) -> ExitCode {
    let shared = Arc::new(OnceLock::new());
    let mut trials = Vec::new();
    for Scenario { name, run } in scenarios {
        let shared = shared.clone();
        trials.push(Trial::test(name, move || {
            run(shared.get_or_init(launch));
            Ok(())
        }));
    }
    let mut arguments = Arguments::from_args();
    // They spend their time waiting, so the number of cores is no guide.
    arguments.test_threads.get_or_insert(at_once);
    libtest_mimic::run(&arguments, trials).exit_code()
}

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Says that a test cannot run on this machine. Under CI that is a failure.
#[track_caller]
pub fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "CI may skip no test, and {why}");
    eprintln!("SKIPPING: {why}");
}
