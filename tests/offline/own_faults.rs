//! Faults of a circuit, of tor or of the daemon's own machine, none of which the real binary may hold against a
//! backend.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::daemon::{Http, binary};
use crate::support::process::{Process, Signal};
use crate::support::scene::Scene;
use crate::support::scripted::OK;
use crate::support::socks::{Listener, ScriptedSocks, Site};
use crate::support::wait_until;
use crate::support::web::{App, read_head, server};

const EVICTED: &str = "fails its health check";

/// Has the scripted tor name these listeners, and give these replies to commands that start so.
fn script(scene: &Scene, listeners: &[&ScriptedSocks], replies: &'static [(&str, &str)]) {
    let names: Vec<_> = listeners.iter().map(|socks| format!("\"127.0.0.1:{}\"", socks.port)).collect();
    scene.tor.script(move |line| {
        if line == "GETINFO net/listeners/socks" {
            return Some(format!("250-net/listeners/socks={}\r\n{OK}", names.join(" ")));
        }
        replies.iter().find(|(command, _)| line.starts_with(command)).map(|(_, reply)| (*reply).to_owned())
    });
}

fn through_tor(listeners: &[&ScriptedSocks], replies: &'static [(&str, &str)]) -> Scene {
    let scene = Scene::new(2);
    scene.install.set("health-check: {path: /, interval: 1s, timeout: 2s}");
    script(&scene, listeners, replies);
    scene
}

fn await_passing(scene: &Scene) {
    wait_until("every check to pass", 60, || {
        scene.install.status().to_string().matches(r#""check":"passing""#).count() == scene.backends.len()
    });
}

fn await_more_probes(http: &Http, outcome: &str) {
    let before = http.metric("probes_total", outcome);
    wait_until("more probes", 60, || http.metric("probes_total", outcome) >= before + 6.0);
}

#[test]
fn a_stalled_circuit_is_replaced_and_a_backend_that_takes_no_new_one_is_out() {
    let socks = ScriptedSocks::start(Listener::Works);
    let scene = through_tor(&[&socks], &[]);
    let (daemon, http) = scene.install.start_listening(&scene.tor.socket());
    await_passing(&scene);
    socks.state().stall_circuits();
    wait_until("new circuits", 30, || socks.state().open_circuits() >= 2);
    await_more_probes(&http, "ok");
    assert!(!daemon.log().contains(EVICTED));

    // The next run must not pass on the circuit that this one leaves open.
    drop(daemon);
    socks.state().closed_to_new_visitors.insert(scene.backends[0].address().to_string());
    let _daemon = scene.start();
    wait_until("the first backend to fail", 60, || scene.install.states() == "unhealthy up");
}

const BARS_ONIONS: (&str, &str) =
    ("GETCONF SocksPort", "250-SocksPort=9050 NoOnionTraffic\r\n250 __SocksPort\r\n");

/// Backends stay listed, and the status, its exit code, the metrics and the log all tell of `cause`.
fn assert_checks_are_impossible(scene: &Scene, cause: &str) -> Process {
    let (daemon, http) = scene.install.start_listening(&scene.tor.socket());
    daemon.await_log(cause, 1, 60);
    await_more_probes(&http, "not_made");
    scene.await_published();
    let (code, table) = scene.install.run(&["status"]);
    assert!(code == 1 && table.contains(cause), "{table}");
    assert_eq!(http.metric("service_condition", "checks_impossible"), 1.0);
    assert_eq!(scene.install.states(), "up up");
    assert!(!daemon.log().contains(EVICTED));
    daemon
}

#[test]
fn a_listener_that_hangs_up_is_named_until_it_is_mended() {
    let socks = ScriptedSocks::start(Listener::HangsUp);
    let scene = through_tor(&[&socks], &[]);
    let _daemon = assert_checks_are_impossible(&scene, "`SocksPolicy`");
    socks.state().listener = Listener::Works;
    wait_until("a healthy status", 60, || scene.install.run(&["status"]).0 == 0);
}

#[test]
fn a_listener_that_bars_onions_is_named_until_there_is_another() {
    let barred = ScriptedSocks::start(Listener::Forbids);
    let scene = through_tor(&[&barred], &[BARS_ONIONS]);
    let _daemon = assert_checks_are_impossible(&scene, "`NoOnionTraffic`");

    let hanging_up = ScriptedSocks::start(Listener::HangsUp);
    let working = ScriptedSocks::start(Listener::Works);
    script(&scene, &[&barred, &hanging_up, &working], &[BARS_ONIONS]);
    await_passing(&scene);
    wait_until("a healthy status", 60, || scene.install.run(&["status"]).0 == 0);
    let wasted = barred.state().connections;
    let useful = working.state().connections;
    wait_until("more probes", 60, || working.state().connections >= useful + 4);
    assert_eq!(barred.state().connections, wasted);
}

#[test]
fn the_reply_not_allowed_counts_against_the_backend_if_tor_bars_no_onions() {
    let socks = ScriptedSocks::start(Listener::Forbids);
    let scene = through_tor(&[&socks], &[]);
    let _daemon = scene.start();
    wait_until("both to fail", 60, || scene.install.states() == "unhealthy unhealthy");
}

#[test]
fn single_onion_mode_is_named() {
    let replies = &[
        ("SETCONF", "513 Unacceptable option value\r\n"),
        ("GETCONF HiddenServiceSingleHopMode", "250 HiddenServiceSingleHopMode=1\r\n"),
    ];
    assert_checks_are_impossible(&through_tor(&[], replies), "single-onion mode");
}

#[test]
fn silence_counts_against_nobody_while_tor_says_that_it_has_no_network() {
    let socks = ScriptedSocks::start(Listener::Works);
    let scene =
        through_tor(&[&socks], &[("GETINFO network-liveness", "250-network-liveness=down\r\n250 OK\r\n")]);
    socks.state().closed_to_new_visitors.extend(scene.addresses().iter().map(ToString::to_string));
    assert_checks_are_impossible(&scene, "it has no network");
}

/// A tor that dies closes its streams, which looks like the end of a body or of a handshake.
#[test]
fn an_answer_that_ends_early_counts_against_nobody_while_tor_says_that_it_has_no_network() {
    for setting in ["expect-body: ready", "tls: true"] {
        let socks = ScriptedSocks::start(Listener::Works);
        let port = server(|mut stream| {
            _ = stream.read(&mut [0; 4096]);
            _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nrea");
        });
        socks.state().site = Site::Forwards { virtual_port: 80, to: port };
        let scene = through_tor(
            &[&socks],
            &[("GETINFO network-liveness", "250-network-liveness=down\r\n250 OK\r\n")],
        );
        scene.install.edit("path: /", &format!("port: 80, {setting}"));
        assert_checks_are_impossible(&scene, "it has no network");
    }
}

#[test]
fn a_body_that_breaks_off_on_one_circuit_is_asked_for_on_another() {
    let socks = ScriptedSocks::start(Listener::Works);
    let is_due_to_break = Arc::new(AtomicBool::new(false));
    let port = server({
        let is_due_to_break = is_due_to_break.clone();
        move |mut stream| {
            // The visits of the ob_config check send no request.
            if read_head(&stream).is_empty() {
                return;
            }
            let body = if is_due_to_break.swap(false, Ordering::SeqCst) { "rea" } else { "ready" };
            _ = write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n{body}");
        }
    });
    socks.state().site = Site::Forwards { virtual_port: 80, to: port };
    let scene = through_tor(&[&socks], &[]);
    scene.install.edit("timeout: 2s", "timeout: 20s, fall: 1, expect-body: ready");
    let (daemon, http) = scene.install.start_listening(&scene.tor.socket());
    await_passing(&scene);
    is_due_to_break.store(true, Ordering::SeqCst);
    wait_until("a body to break off", 30, || !is_due_to_break.load(Ordering::SeqCst));
    await_more_probes(&http, "ok");
    assert!(!daemon.log().contains(EVICTED));
}

/// One backend is checked by its IP address and the other by a name. A single failure would take either out.
fn direct(port: u16, timing: &str) -> Scene {
    let scene = Scene::new(2);
    scene.install.set(&format!("health-check: {{via: direct, path: /, fall: 1, {timing}}}"));
    scene.install.set_on("web1", &format!("check-address: 127.0.0.1:{port}"));
    scene.install.set_on("web2", &format!("check-address: localhost:{port}"));
    scene
}

#[test]
fn idle_peers_cannot_use_up_256_file_descriptors() {
    let app = App::new("web");
    let scene = direct(app.port, "interval: 1s, timeout: 20s");
    let mut command = scene.install.command_for(Path::new("sh"));
    command.args(["-c", r#"ulimit -n 256 && exec "$@""#, "sh"]).arg(binary());
    command.arg("-s").arg(scene.tor.socket()).args(["-p", "0", "--listen", "127.0.0.1:0"]);
    let daemon = scene.install.spawn(&mut command);
    let http = Http::of(&daemon);
    await_passing(&scene);

    let mut idle = Vec::new();
    for _ in 0..300 {
        idle.push((TcpStream::connect(&http.0).unwrap(), UnixStream::connect(scene.install.path("status"))));
    }
    assert_eq!(http.code("/healthz"), 200);
    let open_files = std::fs::read_dir(format!("/proc/{}/fd", daemon.id())).unwrap().count();
    assert!(open_files <= 128, "{open_files} open files leave no room for 128 probes");
    await_more_probes(&http, "ok");
    assert_eq!(http.metric("probes_total", "not_made"), 0.0);
    assert!(!daemon.log().contains(EVICTED));
}

#[test]
fn a_daemon_that_can_open_no_file_blames_no_backend() {
    let app = App::new("web");
    let scene = direct(app.port, "interval: 1s, timeout: 20s");
    let daemon = scene.start();
    await_passing(&scene);
    let pid = Pid::from_raw(daemon.id() as i32);
    let usual = rustix::process::getrlimit(Resource::Nofile);
    prlimit(pid, Resource::Nofile, Rlimit { current: Some(0), ..usual }).unwrap();
    daemon.await_log("out of file descriptors", 1, 30);
    // Long enough for a probe of the other backend too.
    std::thread::sleep(Duration::from_secs(2));
    prlimit(pid, Resource::Nofile, usual).unwrap();
    await_passing(&scene);
    assert!(!daemon.log().contains(EVICTED));
}

#[test]
fn a_daemon_that_is_paused_past_a_probes_deadline_blames_no_backend() {
    let is_holding = Arc::new(AtomicBool::new(true));
    let requests = Arc::new(AtomicUsize::new(0));
    let port = server({
        let is_holding = is_holding.clone();
        let requests = requests.clone();
        move |mut stream| {
            read_head(&stream);
            let is_held = is_holding.load(Ordering::SeqCst);
            requests.fetch_add(1, Ordering::SeqCst);
            if is_held {
                _ = std::io::read_to_string(stream);
            } else {
                _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n");
            }
        }
    });
    let scene = direct(port, "interval: 1s, timeout: 4s");
    let (daemon, http) = scene.install.start_listening(&scene.tor.socket());
    wait_until("a probe", 30, || requests.load(Ordering::SeqCst) > 0);
    daemon.signal(Signal::STOP);
    std::thread::sleep(Duration::from_millis(4500));
    is_holding.store(false, Ordering::SeqCst);
    daemon.signal(Signal::CONT);
    await_passing(&scene);
    assert!(!daemon.log().contains(EVICTED));
    assert!(http.metric("probes_total", "not_made") >= 1.0);
}
