//! What the daemon and its commands do for systemd and its journal.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::support::daemon::{Install, binary};
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::process::{Process, Signal, free_port, run};
use crate::support::scene::Scene;
use crate::support::synthetic::identity;
use crate::support::{wait_for, wait_until};

/// Makes standard error a file, and says that it is the journal as systemd would.
fn into_journal(install: &Install, command: &mut Command) {
    let journal = File::create(install.path("journal")).unwrap();
    let metadata = journal.metadata().unwrap();
    command.env("JOURNAL_STREAM", format!("{}:{}", metadata.dev(), metadata.ino())).stderr(journal);
}

#[track_caller]
fn await_journal_line(install: &Install, text: &str) -> String {
    wait_for(&format!("{text:?} in the journal"), 30, || {
        let journal = fs::read_to_string(install.path("journal")).unwrap();
        journal.lines().find(|line| line.contains(text)).map(str::to_owned)
    })
}

#[test]
fn in_the_journal_a_line_has_its_priority_and_no_time() {
    let scene = Scene::new(1);
    let install = &scene.install;
    install.set("colour: unknown");
    let mut command = install.daemon(&scene.tor.socket());
    into_journal(install, command.args(["-v", "debug"]));
    let _daemon = Process::spawn_as_given(&mut command);
    scene.await_published();
    install.edit("services:", "services: [");
    for (text, start) in [
        ("DEBUG", "<7>DEBUG "),
        ("starting", "<6> INFO service "),
        ("colour", "<4> WARN "),
        ("last good", "<3>ERROR keeping "),
    ] {
        let line = await_journal_line(install, text);
        assert!(line.starts_with(start), "{line}");
    }
}

#[test]
fn in_the_journal_json_and_the_commands_have_priorities_too() {
    let install = Install::empty();
    let complaint = |args: &str| {
        let mut command = install.command();
        into_journal(&install, command.args(args.split(' ')));
        command.output().unwrap();
        fs::read_to_string(install.path("journal")).unwrap()
    };
    let line = complaint("-s absent -p 0 -c absent --log-format json");
    let object: Value = serde_json::from_str(line.strip_prefix("<3>").expect(&line)).unwrap();
    assert!(object["level"] == "ERROR" && object["timestamp"].is_string(), "{line}");
    assert!(complaint("check -c absent").starts_with("<3>error: "));
    assert!(complaint("init --password secret").starts_with("<4>warning: "));
}

#[test]
fn a_log_that_is_redirected_away_from_the_journal_keeps_its_times() {
    let install = Install::empty();
    let mut daemon = install.spawn(install.daemon("absent".as_ref()).env("JOURNAL_STREAM", "8:12345"));
    daemon.exit_status();
    assert!(daemon.log().starts_with("20"), "{}", daemon.log());
}

/// systemd's end of `NOTIFY_SOCKET`.
struct Notifications(UnixDatagram);

impl Notifications {
    fn start_daemon(scene: &Scene) -> (Process, Self) {
        let path = scene.install.path("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(3))).unwrap();
        (
            scene.install.spawn(scene.install.daemon(&scene.tor.socket()).env("NOTIFY_SOCKET", path)),
            Self(socket),
        )
    }

    /// `None` after three seconds of silence.
    fn next(&self) -> Option<String> {
        let mut message = [0; 1 << 16];
        let length = self.0.recv(&mut message).ok()?;
        Some(String::from_utf8_lossy(&message[..length]).into_owned())
    }

    #[track_caller]
    fn await_status(&self, start: &str) -> String {
        let wanted = format!("STATUS={start}");
        wait_for(&wanted, 60, || self.next().filter(|message| message.starts_with(&wanted)))
    }
}

#[test]
fn the_status_line_follows_the_health_and_names_no_address() {
    let scene = Scene::without_tor(100, 2);
    let (daemon, systemd) = Notifications::start_daemon(&scene);
    assert!(systemd.await_status("not ready: 0 of 1 services ready, 0 of 2 backends up; ").contains("tor"));

    scene.tor.state().descriptors.remove(&scene.addresses()[1].bare());
    scene.tor.listen();
    let line = systemd.await_status("degraded: 1 of 1 services ready, 1 of 2 backends up; ");
    assert!(!line.contains(".onion"), "{line}");

    scene.install.set_on("web2", "drain: true");
    systemd.await_status("healthy: 1 of 1 services ready, 1 of 2 backends up\n");

    scene.install.edit("services:", &format!("listen: {}\nservices:", "x".repeat(5000)));
    let line = systemd.await_status("degraded: ");
    assert!(line.contains("config.yaml, line") && line.len() < 4096, "{line}");

    daemon.signal(Signal::TERM);
    wait_until("the status to be cleared", 30, || systemd.next().as_deref() == Some("STOPPING=1\nSTATUS=\n"));
}

#[test]
fn the_status_line_is_renewed_once_a_second_at_most_and_not_while_nothing_happens() {
    let scene = Scene::new(1);
    let (daemon, systemd) = Notifications::start_daemon(&scene);
    systemd.await_status("healthy");
    wait_until("the daemon to fall silent", 60, || systemd.next().is_none());

    let began = std::time::Instant::now();
    let mut lines = 0;
    for _ in 0..30 {
        daemon.signal(Signal::HUP);
        wait_until("the reload to end", 30, || {
            let message = systemd.next().unwrap_or_default();
            lines += u64::from(message.contains("STATUS="));
            message.contains("READY=1")
        });
    }
    assert!(lines <= began.elapsed().as_secs() + 1, "{lines} lines in {:?}", began.elapsed());
}

#[test]
fn a_dry_run_judges_the_files_and_starts_nothing() {
    let scene = Scene::new(1);
    let dry_run = || {
        let mut command = scene.install.daemon(&scene.tor.socket());
        let mut process = scene.install.spawn(command.args(["--dry-run", "--listen", "127.0.0.1:0"]));
        (process.exit_status().code(), process.log())
    };
    let (code, log) = dry_run();
    assert!(code == Some(0) && log.lines().count() == 1 && log.contains("are valid"), "{log}");
    assert_eq!(scene.tor.count("PROTOCOLINFO"), 0);
    scene.install.edit("services:", "services: [");
    let (code, log) = dry_run();
    assert!(code == Some(1) && log.contains("config.yaml is not valid YAML"), "{log}");
}

#[test]
fn a_bad_config_can_have_an_exit_code_that_a_passing_failure_has_not() {
    let scene = Scene::new(1);
    let taken = std::net::TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let exit_code = || {
        let mut command = scene.install.daemon(&scene.tor.socket());
        command.args(["--bad-config-exit", "78", "--listen", &taken.local_addr().unwrap().to_string()]);
        scene.install.spawn(&mut command).exit_status().code()
    };
    assert_eq!(exit_code(), Some(1));
    scene.install.edit("- key: ", "- key: absent-");
    assert_eq!(exit_code(), Some(78));
}

#[test]
fn tor_accepts_the_arguments_that_it_gets_with_the_units_flags() {
    let scene = Scene::without_tor(10, 1);
    let install = &scene.install;
    // The real tor only reads its settings here, and opens no connection.
    let path = std::env::var("PATH").unwrap();
    install
        .write("stand-in", &format!("#!/bin/sh\nPATH='{path}'\nexec tor --verify-config \"$@\" >verdict\n"));
    run(install.command_for("install".as_ref()).args(["-D", "stand-in", "bin/tor"]));
    install.spawn(install.command().arg("--spawn-tor").env("PATH", install.path("bin"))).exit_status();
    let verdict = fs::read_to_string(install.path("verdict")).unwrap();
    assert!(verdict.contains("Configuration was valid") && !verdict.contains("/etc/tor"), "{verdict}");
}

const SERVICE_USER: u32 = 4711;
const TOR_GROUP: u32 = 4712;

/// The folders of an installed package. Commands see them in place of the host's.
struct Packaged {
    install: Install,
}

impl Packaged {
    /// `None` unless this is root, and may have mounts of its own.
    fn new() -> Option<Self> {
        if !Command::new("unshare").args(["--mount", "true"]).output().unwrap().status.success() {
            eprintln!("skipped, since it needs root and a mount namespace");
            return None;
        }
        let install = Install::empty();
        install.write("etc/passwd", &format!("onionbraid:x:{SERVICE_USER}:{SERVICE_USER}::/:/bin/false\n"));
        install.write("etc/group", &format!("onionbraid:x:{SERVICE_USER}:\ntor:x:{TOR_GROUP}:onionbraid\n"));
        for folder in ["etc/onionbraid", "lib", "tmp"] {
            fs::create_dir(install.path(folder)).unwrap();
        }
        for file in ["etc", "etc/passwd", "etc/group", "lib"] {
            fs::set_permissions(install.path(file), fs::Permissions::from_mode(0o755)).unwrap();
        }
        chown(install.path("etc/onionbraid"), Some(SERVICE_USER), Some(SERVICE_USER)).unwrap();
        Some(Self { install })
    }

    fn run(&self, args: &str) -> (i32, String) {
        let mount = "mount -n --bind lib /var/lib && mount -n --bind etc /etc && exec \"$@\"";
        let mut command = self.install.command_for("unshare".as_ref());
        command.args(["--mount", "sh", "-c", mount, "sh"]).arg(binary()).args(args.split(' '));
        let path = format!("{}:/usr/bin:/bin", self.install.path("bin").display());
        let mut process =
            self.install.spawn(command.env("PATH", path).env("TMPDIR", self.install.path("tmp")));
        (process.exit_status().code().unwrap(), process.log())
    }

    /// Returns the frontend's key.
    fn init(&self, folder: &str) -> KeyFile {
        let key = KeyFile::new(KeyFormat::Pem);
        let name = key.address.bare();
        key.write(&self.install.path(&name));
        let (code, output) =
            self.run(&format!("init --key {name} --output {folder} {}", identity(1).address()));
        assert_eq!(code, 0, "{output}");
        key
    }

    #[track_caller]
    fn assert_checks(&self, key: &KeyFile) {
        let (code, output) = self.run("check");
        assert!(code == 0 && output.contains(&key.address.to_string()), "{output}");
    }
}

#[test]
fn commands_fall_back_on_the_packages_config_and_the_daemon_does_not() {
    let Some(packaged) = Packaged::new() else { return };
    assert!(packaged.run("check").1.contains("config file config.yaml"));
    packaged.assert_checks(&packaged.init("/etc/onionbraid"));
    let (code, output) = packaged.run("-s absent -p 0");
    assert!(code == 1 && output.contains("config file config.yaml"), "{output}");

    let elsewhere = packaged.init("/etc/onionbraid/other");
    let variables = "ONIONBALANCE_CONFIG=/earlier\nONIONBALANCE_CONFIG=\"/etc/onionbraid/other/config.yaml\"\n\
                     #ONIONBALANCE_CONFIG=/comment\n";
    packaged.install.write("etc/default/onionbraid", variables);
    packaged.assert_checks(&elsewhere);

    packaged.assert_checks(&packaged.init("."));
}

#[test]
fn what_root_writes_into_a_users_folder_is_that_users() {
    let Some(packaged) = Packaged::new() else { return };
    let owner = |name: &str| {
        let metadata = fs::metadata(packaged.install.path(name)).unwrap();
        (metadata.uid(), metadata.gid())
    };
    let (_, output) = packaged.run("init --output /etc/onionbraid");
    assert!(output.contains("systemctl enable"), "{output}");
    let key = output.lines().find_map(|line| line.strip_prefix("Key:     /etc/onionbraid/")).unwrap();
    assert_eq!(packaged.run("client-key editor --output /etc/onionbraid/clients").0, 0);
    for name in [key, "config.yaml", "backends", "backends/node1/torrc", "clients/editor.auth_private"] {
        assert_eq!(owner(&format!("etc/onionbraid/{name}")), (SERVICE_USER, SERVICE_USER), "{name}");
    }

    chown(packaged.install.path("tmp"), Some(SERVICE_USER), None).unwrap();
    fs::set_permissions(packaged.install.path("tmp"), fs::Permissions::from_mode(0o1777)).unwrap();
    let key = packaged.init("tmp");
    assert_eq!(owner(&format!("tmp/{}.key", key.address.bare())), (0, 0), "in a folder for everyone");
}

#[test]
fn as_root_check_refuses_a_key_that_the_service_cannot_read() {
    let Some(packaged) = Packaged::new() else { return };
    let key = packaged.init("/etc/onionbraid");
    let name = format!("etc/onionbraid/{}.key", key.address.bare());
    let path = packaged.install.path(&name);
    chown(&path, Some(0), Some(0)).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    let (code, output) = packaged.run("check -c /etc/onionbraid/config.yaml");
    assert!(code == 1 && output.contains(&format!("{name}: permission denied")), "{output}");
    assert!(output.contains("the service's user") && !output.contains("are valid"), "{output}");

    chown(&path, None, Some(TOR_GROUP)).unwrap();
    packaged.assert_checks(&key);

    // A drop-in has the unit run as root.
    chown(&path, None, Some(0)).unwrap();
    fs::create_dir(packaged.install.path("lib/onionbraid")).unwrap();
    packaged.assert_checks(&key);
}

#[test]
fn as_root_a_live_check_leaves_nothing_in_another_users_folder() {
    let Some(packaged) = Packaged::new() else { return };
    let install = &packaged.install;
    install.write("stand-in", "#!/bin/sh\necho \"$2\" >>started\n");
    run(install.command_for("install".as_ref()).args(["-D", "stand-in", "bin/tor"]));
    for folder in ["etc/onionbraid", "etc/onionbraid/other"] {
        packaged.init(&format!("/{folder}"));
        packaged.run(&format!("check --live --spawn-tor -c /{folder}/config.yaml"));
        assert!(!install.path(folder).join("tor-data").exists(), "{folder}");
    }
    let started = fs::read_to_string(install.path("started")).unwrap();
    assert_eq!(started.matches(install.path("tmp").to_str().unwrap()).count(), 2, "{started}");
    for folder in ["tmp", "lib"] {
        assert_eq!(fs::read_dir(install.path(folder)).unwrap().count(), 0, "{folder}");
    }
}
