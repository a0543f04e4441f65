//! Whoever reads the daemon's output may stop reading, and the daemon must not stop with them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::time::Duration;

use crate::support::daemon::Http;
use crate::support::process::{Process, Signal, free_port};
use crate::support::scene::Scene;
use crate::support::{synthetic, wait_until};

/// The daemon, with a standard error that nobody reads until the test does.
fn start_unread(scene: &Scene) -> (Process, Http, UnixStream) {
    let (log, stderr) = UnixStream::pair().unwrap();
    let http = Http(format!("127.0.0.1:{}", free_port()));
    let mut command = scene.install.daemon(&scene.tor.socket());
    command.args(["--listen", &http.0]).stderr(OwnedFd::from(stderr));
    let daemon = Process::spawn_as_given(&mut command);
    scene.await_only(&[0]);
    (daemon, http, log)
}

/// Each of the extra backends is drained, is worth a line in the log, and has a long name to make that line long.
fn configure(scene: &Scene, working: &[usize], extra: std::ops::Range<u64>) {
    let working: Vec<_> = working.iter().map(|index| scene.addresses()[*index]).collect();
    let mut config = scene.install.config_text(&[(&scene.key, &working)]);
    for number in extra {
        let address = synthetic::key(1000 + number).address();
        config += &format!("  - {{address: {address}, name: {number:0>100}x, drain: true}}\n");
    }
    scene.install.write("config.new", &config);
    fs::rename(scene.install.path("config.new"), scene.install.path("config.yaml")).unwrap();
}

#[test]
fn with_nobody_reading_the_log_it_publishes_answers_and_stops() {
    let scene = Scene::new(2);
    configure(&scene, &[0], 0..0);
    let (mut daemon, http, _log) = start_unread(&scene);
    configure(&scene, &[0, 1], 0..1500);
    scene.await_only(&[0, 1]);
    assert_eq!(http.code("/healthz"), 200);
    daemon.signal(Signal::TERM);
    assert!(daemon.exit_status().success());
}

#[test]
fn lines_that_find_no_room_are_counted_and_the_log_tells_of_the_gap() {
    let scene = Scene::new(1);
    let (_daemon, http, log) = start_unread(&scene);
    assert_eq!(http.metric("log_lines_dropped_total", ""), 0.0);
    let mut reloads = 0;
    while http.metric("log_lines_dropped_total", "") == 0.0 {
        reloads += 1;
        assert!(reloads <= 30, "no line is dropped, so they pile up without end");
        let extra = if reloads % 2 == 1 { 2000 } else { 0 };
        configure(&scene, &[0], 0..extra);
        wait_until("the reload", 60, || http.metric("backends{", "draining") == extra as f64);
    }

    log.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let mut lines = BufReader::new(log).lines().map(Result::unwrap);
    let is_whole = |line: &String| line.matches(" INFO ").count() + line.matches(" WARN ").count() == 1;
    let gap = lines.find(|line| line.contains("log lines") || !is_whole(line)).unwrap();
    let dropped = http.metric("log_lines_dropped_total", "");
    assert!(gap.contains(&format!("dropped {dropped} log lines")), "{gap}");
}

#[test]
fn with_systemd_not_reading_its_socket_it_publishes_and_stops() {
    let scene = Scene::new(2);
    configure(&scene, &[0], 0..0);
    let socket = scene.install.path("notify");
    let _unread = UnixDatagram::bind(&socket).unwrap();
    // A sender's own buffer fills too, so it takes many of them to fill the socket's queue.
    let send_one = || {
        let sender = UnixDatagram::unbound().unwrap();
        sender.set_nonblocking(true).unwrap();
        sender.send_to(b"x", &socket)
    };
    while send_one().is_ok() {}

    let mut daemon =
        scene.install.spawn(scene.install.daemon(&scene.tor.socket()).env("NOTIFY_SOCKET", &socket));
    scene.await_only(&[0]);
    configure(&scene, &[0, 1], 0..0);
    scene.await_only(&[0, 1]);
    daemon.signal(Signal::TERM);
    assert!(daemon.exit_status().success());
}

#[test]
fn with_nobody_reading_the_log_its_own_tor_can_still_write() {
    let scene = Scene::without_tor(10, 1);
    let stand_in = "#!/bin/sh\nyes 'a line on standard error' | head -n 20000 >&2\n: >written\nexec cat\n";
    scene.install.write("bin/tor", stand_in);
    fs::set_permissions(scene.install.path("bin/tor"), fs::Permissions::from_mode(0o755)).unwrap();
    let (_unread, stderr) = UnixStream::pair().unwrap();
    let mut command = scene.install.command();
    command.arg("--spawn-tor").env("PATH", "bin:/usr/bin:/bin").stderr(OwnedFd::from(stderr));
    let _daemon = Process::spawn_as_given(&mut command);
    wait_until("the stand-in for tor to get past its output", 30, || scene.install.path("written").exists());
}
