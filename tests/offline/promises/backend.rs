//! `onionbraid backend`: its flags, its routes, and the folder that a release has left. Its tor is a stand-in.

use std::fs;
use std::net::TcpStream;

use serde_json::json;

use super::rigs::{add_options, install_stand_in_for_tor, spawn_listening};
use crate::support::daemon::{Http, Install};
use crate::support::join_wire::Dialled;
use crate::support::process::{Process, Signal, free_port};
use crate::support::promised::assert_kept;
use crate::support::samples::{Samples, names_in};
use crate::support::synthetic::identity;
use crate::support::{wait_for, wait_until};

struct Backend {
    process: Process,
    http: Http,
    /// What it has printed on standard output.
    printed: String,
    /// All the lines of the files that its tor was given.
    torrc: String,
}

impl Backend {
    fn start(install: &Install, options: &str) -> Self {
        install_stand_in_for_tor(
            install,
            r#"for word; do test -f "$word" && cat "$word"; done >new; mv new tors-lines"#,
        );
        let binary = install.command().get_program().to_owned();
        let mut shell = install.command_for("/bin/sh".as_ref());
        shell.env("PATH", install.path("bin")).args(["-c", "exec \"$@\" >printed", "sh"]).arg(binary);
        add_options(&mut shell, &format!("backend --frontend {} {options}", identity(1).address()));
        let (process, http) = spawn_listening(install, &mut shell);
        let torrc = wait_for("tor to be started", 30, || fs::read_to_string(install.path("tors-lines")).ok());
        Self { process, http, printed: fs::read_to_string(install.path("printed")).unwrap(), torrc }
    }

    #[track_caller]
    fn assert_tor_has(&self, line: &str) {
        assert!(self.torrc.lines().any(|found| found == line), "tor lacks `{line}`:\n{}", self.torrc);
    }

    #[track_caller]
    fn assert_keeps_all_in(&self, install: &Install, folder: &str) {
        for option in ["HiddenServiceDir", "DataDirectory"] {
            self.assert_tor_has(&format!("{option} \"{}\"", install.path(folder).display()));
        }
    }
}

#[test]
fn its_folder_is_placed_by_flag_by_variable_or_by_systemd() {
    for (options, folder) in [
        ("", "tor-data"),
        ("STATE_DIRECTORY=state", "state/tor-data"),
        ("STATE_DIRECTORY=state ONIONBRAID_TOR_DATA=named", "named"),
        ("ONIONBRAID_TOR_DATA=named --tor-data flagged", "flagged"),
    ] {
        let install = Install::empty();
        Backend::start(&install, &format!("--port 80 {options}")).assert_keeps_all_in(&install, folder);
        assert!(install.path(folder).join("hs_ed25519_secret_key").exists(), "the key, with `{options}`");
    }
}

#[test]
fn its_ports_its_frontends_and_its_torrc_reach_tor() {
    let ports = [
        ("80", "80 127.0.0.1:80"),
        ("81=8080", "81 127.0.0.1:8080"),
        ("82=127.0.0.2:8080", "82 127.0.0.2:8080"),
        ("83=[::1]:8443", "83 [::1]:8443"),
        ("84=unix:/absent/site.sock", "84 unix:\"/absent/site.sock\""),
    ];
    let install = Install::empty();
    install.write("further", "HiddenServiceNumIntroductionPoints 5\n");
    let frontends = [1, 2].map(|number| identity(number).address());
    let flags = ports.map(|(flag, _)| format!("--port={flag}")).join(" ");
    let backend = Backend::start(&install, &format!("{flags} --torrc further --frontend {}", frontends[1]));
    for (_, meaning) in ports {
        backend.assert_tor_has(&format!("HiddenServicePort {meaning}"));
    }
    for line in ["HiddenServiceOnionbalanceInstance 1", "HiddenServiceNumIntroductionPoints 5", "SocksPort 0"]
    {
        backend.assert_tor_has(line);
    }
    let ob_config = fs::read_to_string(install.path("tor-data/ob_config")).unwrap();
    for frontend in frontends {
        assert!(ob_config.contains(&format!("MasterOnionAddress {frontend}\n")), "ob_config is {ob_config}");
    }
}

#[test]
fn until_it_is_published_it_is_alive_and_not_ready_and_a_signal_ends_it_with_0() {
    for signal in [Signal::TERM, Signal::INT] {
        let install = Install::empty();
        let mut backend = Backend::start(&install, "--port 80");
        assert_eq!(["/healthz", "/readyz"].map(|path| backend.http.code(path)), [200, 503]);
        backend.process.signal(signal);
        assert_eq!(backend.process.exit_status().code(), Some(0), "the exit code after {signal:?}");
    }
}

#[test]
fn a_releases_folder_gives_the_same_address_and_guards_and_its_join_secret_lets_a_balancer_in() {
    const FOLDER: &str = "throwaway/backend";
    for samples in Samples::since("0.2.0") {
        let install = &samples.install;
        let text = |name: &str| String::from_utf8(samples.read(name)).unwrap();
        let hostname = text(&format!("{FOLDER}/hostname"));
        assert!(text(&format!("{FOLDER}/state")).contains("\nGuard "), "the sample has no guards");
        let mut lasting = names_in(&install.path(FOLDER));
        lasting.retain(|name| name.starts_with("hs_") || name == "hostname" || name == "state");
        let contents =
            || Vec::from_iter(lasting.iter().map(|name| samples.read(&format!("{FOLDER}/{name}"))));
        let before = contents();

        let port = format!("127.0.0.1:{}", free_port());
        let joining = format!("--join-listen {port} --join-secret-file throwaway/join.secret");
        let backend = Backend::start(install, &format!("--port 80 --tor-data {FOLDER} {joining}"));
        assert_eq!(backend.printed, hostname, "the address in the folder of {}", samples.release);
        backend.assert_keeps_all_in(install, FOLDER);
        assert!(contents() == before, "one of {lasting:?} of {} has changed", samples.release);

        wait_until("the port of --join-listen", 30, || TcpStream::connect(&port).is_ok());
        let hello = json!({"version": 1, "frontend": identity(1).address().to_string(), "balancer": 7});
        let opened = Dialled::to(port.parse().unwrap()).open(&text("throwaway/join.secret"), &hello);
        let (mut wire, welcome) = opened.expect("the join secret no longer opens a connection");
        let promised = json!({"version": 1, "backend": {"address": hostname.trim(), "name": "<text>"}});
        assert_kept("the backend's welcome", &promised, &welcome);
        assert_kept("its announcement", &json!({"state": "starting", "uploads": []}), &wire.hear().unwrap());
    }
}
