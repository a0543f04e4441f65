//! The systemd units, the Debian package and the samples in the docs.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use serde_yaml::Value;

use crate::support::daemon::{Install, binary};
use crate::support::in_project;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::process::{Signal, run};
use crate::support::scene::Scene;
use crate::support::synthetic::identity;

const UNITS: [&str; 2] = ["onionbraid.service", "onionbraid-backend.service"];

#[test]
fn systemd_accepts_the_units_and_finds_them_hardened() {
    for name in UNITS {
        let install = Install::empty();
        let unit = deployed(&format!("systemd/{name}"));
        install.write(name, &unit.replace("/usr/bin/onionbraid", binary().to_str().unwrap()));
        let analyze = |args: &str| {
            Command::new("systemd-analyze").args(args.split(' ')).arg(install.path(name)).output().unwrap()
        };
        let verified = analyze("verify --man=no");
        let complaints = String::from_utf8_lossy(&verified.stderr);
        assert!(verified.status.success() && !complaints.contains("onionbraid"), "{complaints}");
        assert!(analyze("security --offline=true --threshold=15").status.success(), "{name}");
    }
}

#[test]
fn systemd_and_compose_give_a_backend_longer_than_it_takes_to_leave() {
    let (_, help) = Install::empty().run(&["backend", "--help"]);
    let (_, from_the_flag) = help.split_once("--leave-timeout <").unwrap();
    let (_, from_the_default) = from_the_flag.split_once("[default: ").unwrap();
    let leave_timeout = seconds(from_the_default.split_once(']').unwrap().0);

    let unit = deployed("systemd/onionbraid-backend.service");
    let of_systemd = unit.lines().find_map(|line| line.strip_prefix("TimeoutStopSec=")).unwrap();
    assert!(seconds(of_systemd) > leave_timeout, "{of_systemd}");

    let compose: Value = serde_yaml::from_str(&deployed("compose-joining/compose.yaml")).unwrap();
    let of_compose = compose["services"]["backend"]["stop_grace_period"].as_str().unwrap();
    assert!(seconds(of_compose) > leave_timeout, "{of_compose}");
}

#[test]
fn systemd_hears_of_readiness_reloads_life_and_the_end() {
    let scene = Scene::new(1);
    let config = fs::read_to_string(scene.install.path("config.yaml")).unwrap();
    scene.install.write("config.yaml", config.split_once('\n').unwrap().1);
    let systemd = UnixDatagram::bind(scene.install.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let expect = |state: &str| {
        let mut buffer = [0; 512];
        let mut messages = std::iter::repeat_with(|| {
            systemd.recv(&mut buffer).map(|length| buffer[..length].starts_with(state.as_bytes()))
        });
        assert!(messages.by_ref().take(300).any(|found| found.unwrap()), "no {state}");
    };
    let mut command = scene.install.command_for("sh".as_ref());
    command.args(["-c", "WATCHDOG_PID=$$ exec \"$0\" -p 0 -s \"$1\""]).arg(binary()).arg(scene.tor.socket());
    command.env("NOTIFY_SOCKET", scene.install.path("notify")).env("WATCHDOG_USEC", "300000");
    let daemon = scene.install.spawn(command.env("RUNTIME_DIRECTORY", scene.install.path("")));
    expect("READY=1");
    expect("WATCHDOG=1");
    expect("WATCHDOG=1");
    assert!(scene.install.path("control").exists());
    daemon.signal(Signal::HUP);
    expect("RELOADING=1");
    expect("READY=1");
    daemon.signal(Signal::TERM);
    expect("STOPPING=1");
}

#[test]
fn the_debian_package_holds_a_working_daemon_with_its_manual_and_completions() {
    let scene = Scene::new(1);
    let deb = run(Command::new(in_project("scripts/build-deb")).arg(scene.install.path("out")).arg(binary()));
    run(Command::new("dpkg-deb").args(["--extract", deb.trim()]).arg(scene.install.path("root")));
    assert!(run(Command::new("dpkg-deb").args(["--field", deb.trim(), "Depends"])).contains("libc6 (>= 2."));
    let path = |name: &str| scene.install.path(&format!("root/{name}"));
    let manual = run(Command::new("gzip").arg("-dc").arg(path("usr/share/man/man1/onionbraid.1.gz")));
    assert!(manual.contains("spawn\\-tor") && path("usr/share/man/man1/onionbraid-init.1.gz").exists());
    for completions in [
        "bash-completion/completions/onionbraid",
        "zsh/vendor-completions/_onionbraid",
        "fish/vendor_completions.d/onionbraid.fish",
    ] {
        assert!(fs::read_to_string(path(&format!("usr/share/{completions}"))).unwrap().contains("spawn-tor"));
    }
    for unit in UNITS {
        assert!(path("usr/lib/systemd/system").join(unit).exists(), "{unit}");
        assert!(path("usr/share/onionbraid").join(unit).with_extension("default").exists(), "{unit}");
    }
    assert!(path("usr/share/man/man1/onionbraid-backend.1.gz").exists());

    std::os::unix::fs::symlink(path("usr/bin/onionbraid"), scene.install.path("onionbalance")).unwrap();
    let mut command = scene.install.command_for(&scene.install.path("onionbalance"));
    let _daemon = scene.install.spawn(command.args(["-p", "0", "-s"]).arg(scene.tor.socket()));
    scene.await_published();
}

#[test]
fn every_sample_config_in_the_docs_loads_without_a_warning() {
    let documents = fs::read_dir(in_project("docs"))
        .unwrap()
        .chain(fs::read_dir(in_project("docs/reference")).unwrap())
        .map(|entry| entry.unwrap().path())
        .chain([in_project("README.md")]);
    let text: String = documents.filter_map(|document| fs::read_to_string(document).ok()).collect();
    let blocks = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let mut loaded = 0;
    for (language, sample) in blocks {
        let install = Install::empty();
        install.write("backends.d/one", &identity(1).address().to_string());
        match language {
            "yaml" if sample.starts_with("onionbraid-overrides:") => {
                let key = KeyFile::new(KeyFormat::Pem);
                let backend = identity(1).address();
                install.write("config.yaml", &install.config_text(&[(&key, &[backend])]));
                let sample = sample.replace("FRONTEND", &key.address.bare());
                install.write("overrides.yaml", &sample.replace("BACKEND", &backend.bare()));
            }
            "yaml" if sample.lines().any(|line| line == "services:") => install.write("config.yaml", sample),
            "text" if sample.starts_with("# backends.d/") => {
                install.write("backends.d/one", sample);
                install
                    .write("config.yaml", "services:\n- {key: frontend.key, instances-from: backends.d}\n");
            }
            _ => continue,
        }
        for key in ["frontend.key", "forum.key"] {
            KeyFile::new(KeyFormat::Pem).write(&install.path(key));
        }
        assert_eq!(install.run(&["init", "--join-secret", "join.secret"]).0, 0);
        assert_eq!(install.run(&["client-key", "balancer"]).0, 0);
        if sample.contains("members") {
            install.write("members/one.auth", &fs::read_to_string(install.path("balancer.auth")).unwrap());
        }
        let (code, output) = install.run(&["check"]);
        assert!(code == 0 && !output.contains("warning"), "{sample}\n{output}");
        loaded += 1;
    }
    assert!(loaded >= 4, "{loaded}");
}

fn deployed(name: &str) -> String {
    fs::read_to_string(in_project("deploy").join(name)).unwrap()
}

fn seconds(text: &str) -> u64 {
    text.strip_suffix('s').unwrap().parse().unwrap()
}
