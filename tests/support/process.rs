//! Child processes that end with their owner.

use std::fs::{self, File};
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::atomic::Ordering;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use super::wait_for;

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Both of its outputs go to the file `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::create(log).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        let child =
            child.unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test gets what is missing"));
        Self { child, log: log.to_owned() }
    }

    /// Its outputs go where the command says, so it has no log.
    pub fn spawn_as_given(command: &mut Command) -> Self {
        Self { child: command.stdin(Stdio::null()).spawn().unwrap(), log: PathBuf::new() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The daemon writes its log on a thread of its own, so a line may come after its effect shows elsewhere.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until the log holds `text` at least `times` times.
    #[track_caller]
    pub fn await_log(&self, text: &str, times: usize, seconds: u64) {
        super::wait_until(&format!("{times} of {text:?} in the log"), seconds, || {
            self.log().matches(text).count() >= times
        });
    }

    /// Waits for `text`, and asserts that the log holds it exactly `times` times.
    #[track_caller]
    pub fn assert_logged(&self, text: &str, times: usize) {
        self.await_log(text, times, 30);
        assert_eq!(self.log().matches(text).count(), times, "how often {text:?} is in the log");
    }

    /// A number from its `status` file in `/proc`, where sizes are in KiB.
    pub fn status_field(&self, name: &str) -> f64 {
        status_field(&fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap(), name)
    }

    /// That file of each of its threads in `/proc`.
    pub fn thread_files(&self, name: &str) -> Vec<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).unwrap().flatten();
        threads.filter_map(|thread| fs::read_to_string(thread.path().join(name)).ok()).collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn exit_status(&mut self) -> ExitStatus {
        wait_for("the process to end", 30, || self.child.try_wait().unwrap())
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() && !super::INTERRUPTED.load(Ordering::Relaxed) {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- end of {}\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
    }
}

pub fn status_field(status: &str, name: &str) -> f64 {
    let value = status.split_once(&format!("\n{name}:")).unwrap().1;
    value.split_whitespace().next().unwrap().parse().unwrap()
}

/// Runs a command that must succeed, and returns its output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test gets what is missing"));
    let out = String::from_utf8_lossy(&output.stdout).into_owned();
    let err = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{out}{err}");
    out
}

/// A free loopback port, from below the range that the kernel hands out by itself. No other test process gets it.
pub fn free_port() -> u16 {
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let claim = |port: u16| -> io::Result<()> {
        // The UDP port of the same number is the lock, and is held until this process ends.
        let address = SocketAddr::from(([127, 0, 0, 1], port));
        let lock = UdpSocket::bind(address)?;
        // The probe must not listen: a child that is being spawned holds a copy for a moment, and would keep the port.
        let probe = tokio::net::TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        CLAIMS.lock().unwrap().push(lock);
        Ok(())
    };
    (10_000..30_000).find(|port| claim(*port).is_ok()).unwrap()
}
