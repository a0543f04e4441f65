//! Backends that join: the real command with a real tor.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use onionbraid::crypto::{JoinSecrets, OnionAddress};

use super::daemon::{Http, Install};
use super::network::Network;
use super::process::{Process, free_port};
use super::{wait_for, wait_until};

/// What the backends of one service have in common.
pub struct Fleet {
    pub frontend: OnionAddress,
    pub secret: String,
    pub port: u16,
}

pub struct Member {
    pub process: Process,
    pub address: OnionAddress,
    pub ip: Ipv4Addr,
    pub http: Http,
    pub machine: Install,
}

pub fn new_secret() -> String {
    JoinSecrets::generate_text(&mut rand::rng()).to_string()
}

impl Fleet {
    pub fn new(frontend: OnionAddress) -> Self {
        Self { frontend, secret: new_secret(), port: free_port() }
    }

    pub fn ip(number: u8) -> Ipv4Addr {
        Ipv4Addr::new(127, 0, 1, number)
    }

    pub fn address(&self, number: u8) -> SocketAddr {
        (Self::ip(number), self.port).into()
    }

    /// Has the first service of `install` join every address of `name`.
    pub fn discover(&self, install: &Install, name: impl std::fmt::Display) {
        install.write("join.secret", &self.secret);
        install.set(&format!("discover: {{dns: \"{name}:{}\", secret-file: join.secret}}", self.port));
    }

    /// Returns once it listens.
    pub fn start(&self, network: &Network, number: u8, app_port: u16, more: &[&str]) -> Member {
        let machine = Install::empty();
        machine.write("torrc", &network.torrc());
        let mut command = machine.command();
        command.args(["backend", "--torrc", "torrc", "--port", &format!("80={app_port}")]).args(more);
        self.start_as(machine, command, number)
    }

    /// Adds the flags for joining to `command`.
    pub fn start_as(&self, machine: Install, mut command: Command, number: u8) -> Member {
        machine.write("join.secret", &self.secret);
        command.args(["--frontend", &self.frontend.to_string(), "--listen", "127.0.0.1:0"]);
        command.args([
            "--join-listen",
            &self.address(number).to_string(),
            "--join-secret-file",
            "join.secret",
        ]);
        let process = machine.spawn(&mut command);
        let address =
            wait_for("its address", 60, || process.log().lines().find_map(|line| line.parse().ok()));
        Member { address, ip: Self::ip(number), http: Http::of(&process), process, machine }
    }
}

impl Member {
    #[track_caller]
    pub fn await_ready(&self) {
        wait_until("a balancer to publish the backend", 400, || self.http.code("/readyz") == 200);
    }

    #[track_caller]
    pub fn await_clean_exit(&mut self, seconds: u64) {
        wait_until("the backend to leave", seconds, || !self.process.is_running());
        assert!(self.process.exit_status().success());
    }
}

/// What the daemon's status says of a backend of its first service, or null.
pub fn status_of(install: &Install, backend: OnionAddress) -> serde_json::Value {
    let status = install.status();
    let mut instances = status["services"][0]["instances"].as_array().into_iter().flatten();
    instances.find(|instance| instance["onionAddress"] == backend.to_string()).cloned().unwrap_or_default()
}
