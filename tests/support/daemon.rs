//! The real binary, and the files that it runs from.

use std::fs;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use onionbraid::crypto::OnionAddress;
use serde_json::Value;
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

    /// Replaces the config's first `old` in one step.
    #[track_caller]
    pub fn edit(&self, old: &str, new: &str) {
        let text = fs::read_to_string(self.path("config.yaml")).unwrap();
        assert!(text.contains(old), "no {old} in {text}");
        self.write("config.new", &text.replacen(old, new, 1));
        fs::rename(self.path("config.new"), self.path("config.yaml")).unwrap();
    }

    /// Adds a line to the first service.
    pub fn set(&self, line: &str) {
        self.edit("  instances:", &format!("  {line}\n  instances:"));
    }

    /// Adds a line to the instance that [`Self::config_text`] gave this name.
    pub fn set_on(&self, name: &str, line: &str) {
        self.edit(&format!("name: {name}\n"), &format!("name: {name}\n    {line}\n"));
    }

    /// Puts a delegation in the place of the key's file, and returns it.
    pub fn delegate(&self, key: &KeyFile, span: &[&str]) -> KeyFile {
        let file = format!("{}.key", key.address.bare());
        assert_eq!(self.run(&[&["delegate", "--key", &file, "--output", "delegation"], span].concat()).0, 0);
        fs::rename(self.path("delegation"), self.path(&file)).unwrap();
        KeyFile { bytes: fs::read(self.path(&file)).unwrap(), address: key.address }
    }

    /// Waits until every service satisfies `also`, and each of its HSDirs has confirmed what it lists.
    #[track_caller]
    pub fn await_confirmed(&self, also: impl Fn(&Value) -> bool) {
        let is_whole = |service: &Value| {
            (0..2).all(|index| service["periods"][index]["confirmed"] == 8) && also(service)
        };
        super::wait_until("every HSDir to confirm", 180, || {
            self.status()["services"].as_array().is_some_and(|all| all.iter().all(is_whole))
        });
    }

    /// The states of the first service's backends, in one line.
    pub fn states(&self) -> String {
        let status = self.status();
        let instances = status["services"][0]["instances"].as_array().into_iter().flatten();
        instances.map(|instance| instance["state"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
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

    /// The script of that name, which finds the binary on its PATH.
    pub fn rolling_deploy(&self) -> Command {
        let path = format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = self.command_for(&super::in_project("deploy/rolling-deploy"));
        command.env("PATH", path);
        command
    }

    /// The daemon. `-p 0` keeps it from falling back on a system tor.
    pub fn daemon(&self, socket: &Path) -> Command {
        let mut command = self.command();
        command.arg("-s").arg(socket).args(["-p", "0"]);
        command
    }

    /// Runs a subcommand to its end, and returns its exit code and all that it printed.
    pub fn run(&self, args: &[&str]) -> (i32, String) {
        let output = self.command().args(args).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    /// What the status socket of [`Self::config_text`] says, or null.
    pub fn status(&self) -> Value {
        UnixStream::connect(self.path("status"))
            .ok()
            .and_then(|stream| serde_json::from_reader(stream).ok())
            .unwrap_or_default()
    }

    /// Starts the daemon with an HTTP port, and returns that too.
    pub fn start_listening(&self, socket: &Path) -> (Process, Http) {
        let daemon = self.spawn(self.daemon(socket).args(["--listen", "127.0.0.1:0"]));
        let http = Http::of(&daemon);
        (daemon, http)
    }

    pub fn start(&self, socket: &Path) -> Process {
        self.spawn(&mut self.daemon(socket))
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        Process::spawn(command, &self.path(&format!("{:08x}.log", rand::random::<u32>())))
    }
}

/// The address of a daemon's HTTP port.
pub struct Http(pub String);

impl Http {
    /// The last that it has logged.
    pub fn of(daemon: &Process) -> Self {
        let logged = || Some(daemon.log().rsplit_once("on http://")?.1.split_once(['\n', '"'])?.0.to_owned());
        Self(super::wait_for("the HTTP port", 30, logged))
    }

    /// Waits until a daemon listens at the address that `setting` gave it.
    #[track_caller]
    pub fn awaited(setting: &str, address: &str) -> Self {
        let what = format!("the HTTP port {address}, from {setting}");
        super::wait_until(&what, 30, || TcpStream::connect(address).is_ok());
        Self(address.to_owned())
    }

    pub fn request(&self, method: &str, path: &str) -> (u16, String) {
        super::web::exchange(TcpStream::connect(&self.0).unwrap(), method, "localhost", path).unwrap()
    }

    pub fn code(&self, path: &str) -> u16 {
        self.request("GET", path).0
    }

    /// The sum of the series whose line starts with `name` and holds `label`.
    pub fn metric(&self, name: &str, label: &str) -> f64 {
        let name = format!("onionbraid_{name}");
        let text = self.request("GET", "/metrics").1;
        let lines: Vec<_> =
            text.lines().filter(|line| line.starts_with(&name) && line.contains(label)).collect();
        assert!(!lines.is_empty(), "no {name} with {label} in {text}");
        lines.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

/// The one that cargo has built, unless `ONIONBRAID_TEST_BINARY` names another, such as a released one.
pub fn binary() -> PathBuf {
    if let Some(other) = std::env::var_os("ONIONBRAID_TEST_BINARY") {
        return std::path::absolute(other).unwrap();
    }
    // Examples are not told where it is, and lie in a folder beside it.
    option_env!("CARGO_BIN_EXE_onionbraid").map_or_else(
        || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("onionbraid"),
        PathBuf::from,
    )
}
