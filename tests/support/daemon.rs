//! The real binary, and the files that it runs from.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use onionbraid::crypto::OnionAddress;
use tempfile::TempDir;

use super::keys::KeyFile;
use super::process::Process;

/// An operator's folder, with `config.yaml` and its keys.
pub struct Install {
    dir: TempDir,
}

impl Install {
    pub fn empty() -> Self {
        Self { dir: super::scratch() }
    }

    pub fn new(services: &[(&KeyFile, &[OnionAddress])]) -> Self {
        let install = Self::empty();
        install.write("config.yaml", &install.config_text(services));
        install
    }

    /// Writes the keys, and returns a config in onionbalance's form.
    pub fn config_text(&self, services: &[(&KeyFile, &[OnionAddress])]) -> String {
        let mut text = format!("status-socket-location: {}\nservices:\n", self.path("status").display());
        for (key, backends) in services {
            let file = format!("{}.key", key.address.bare());
            if !self.path(&file).exists() {
                key.write(&self.path(&file));
            }
            text += &format!("- key: {file}\n  instances:\n");
            for (number, address) in (1..).zip(*backends) {
                text += &format!("  - address: {address}\n    name: web{number}\n");
            }
        }
        text
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// The binary, to be run in this folder and with no variables that would steer it.
    pub fn command(&self) -> Command {
        self.command_for(&binary())
    }

    pub fn command_for(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir.path()).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    /// The daemon. `-p 0` keeps it from falling back on a system tor.
    pub fn daemon(&self, socket: &Path) -> Command {
        let mut command = self.command();
        command.arg("-s").arg(socket).args(["-p", "0"]);
        command
    }

    pub fn start(&self, socket: &Path) -> Process {
        self.spawn(&mut self.daemon(socket))
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        Process::spawn(command, &self.path(&format!("{:08x}.log", rand::random::<u32>())))
    }
}

pub fn binary() -> PathBuf {
    // Examples are not told where it is, and lie in a folder beside it.
    option_env!("CARGO_BIN_EXE_onionbraid").map_or_else(
        || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("onionbraid"),
        PathBuf::from,
    )
}
