//! What a health check sends to a web server, and what it expects of the answer.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::support::process::Process;
use crate::support::scene::Scene;
use crate::support::scripted::OK;
use crate::support::socks::{Listener, ScriptedSocks, Site};
use crate::support::web::{OpensslServer, read_head, server, tls_server};
use crate::support::{wait_for, wait_until};

const PASSES: &str = "passes";
const TIMING: &str = "interval: 1s, timeout: 4s, fall: 1, rise: 1";

fn answering(answer: impl Into<Vec<u8>>) -> u16 {
    let answer = answer.into();
    server(move |mut stream| {
        read_head(&stream);
        _ = stream.write_all(&answer);
    })
}

fn with_status(status: u16) -> u16 {
    answering(format!("HTTP/1.1 {status} Status\r\n\r\n"))
}

/// Sends `start`, and then `rest` for as long as anybody listens.
fn endless(start: &'static str, rest: &str) -> u16 {
    let rest = rest.repeat(100);
    server(move |mut stream| {
        read_head(&stream);
        _ = stream.write_all(start.as_bytes());
        while stream.write_all(rest.as_bytes()).is_ok() {}
    })
}

fn wait_for_hangup(mut stream: TcpStream) {
    _ = io::copy(&mut stream, &mut io::sink());
}

/// Starts a daemon that checks one backend at each of these ports.
fn check_directly(settings: &str, ports: &[u16]) -> (Scene, Process) {
    let scene = Scene::new(ports.len() as u64);
    scene.install.set(&format!("health-check: {{via: direct, {TIMING}, {settings}}}"));
    for (number, port) in (1..).zip(ports) {
        scene.install.set_on(&format!("web{number}"), &format!("check-address: 127.0.0.1:{port}"));
    }
    let daemon = scene.start();
    (scene, daemon)
}

/// Starts a daemon that checks one backend, behind a scripted tor.
fn check_through_tor(settings: &str, site: Site) -> (Scene, Process) {
    let socks = ScriptedSocks::start(Listener::Works);
    socks.state().site = site;
    let scene = Scene::new(1);
    scene.install.set(&format!("health-check: {{{TIMING}, {settings}}}"));
    scene.tor.script(move |line| {
        let listeners = || format!("250-net/listeners/socks=\"127.0.0.1:{}\"\r\n{OK}", socks.port);
        (line == "GETINFO net/listeners/socks").then(listeners)
    });
    let daemon = scene.start();
    (scene, daemon)
}

/// For each backend, [`PASSES`] or why it fails, once all have been probed.
fn verdicts(scene: &Scene) -> Vec<String> {
    wait_for("a verdict on each backend", 60, || {
        let status = scene.install.status();
        let instances = status["services"][0]["instances"].as_array()?;
        let verdicts = instances.iter().map(|instance| match instance["check"].as_str()? {
            "passing" => Some(PASSES.to_owned()),
            "failing" => Some(instance["reason"].as_str()?.strip_prefix("health check: ")?.to_owned()),
            _ => None,
        });
        verdicts.collect()
    })
}

#[track_caller]
fn assert_verdicts(settings: &str, cases: &[(u16, &str)]) {
    let (ports, expected): (Vec<u16>, Vec<&str>) = cases.iter().copied().unzip();
    let (scene, _daemon) = check_directly(settings, &ports);
    assert_eq!(verdicts(&scene), expected);
}

#[test]
fn a_site_whose_healthy_answer_is_401_passes_on_that_alone() {
    let (scene, daemon) = check_directly("expect-status: 401", &[with_status(401), with_status(200)]);
    let why = "expected HTTP 401, but it answers with HTTP 200";
    assert_eq!(verdicts(&scene), [PASSES, why]);
    scene.await_only(&[0]);
    daemon.await_log(why, 1, 30);

    scene.install.edit("expect-status: 401", "expect-status: 200");
    scene.await_only(&[1]);
}

#[test]
fn a_list_of_codes_and_ranges_includes_their_ends() {
    let fails = |status| format!("expected HTTP 200-204 or 401, but it answers with HTTP {status}");
    assert_verdicts(
        "expect-status: [401, 200-204]",
        &[
            (with_status(200), PASSES),
            (with_status(204), PASSES),
            (with_status(205), &fails(205)),
            (with_status(401), PASSES),
            (with_status(402), &fails(402)),
        ],
    );
}

#[test]
fn what_passed_a_check_with_only_a_path_still_does() {
    let large_head = format!("HTTP/1.1 200 OK\r\nCookie: {}\r\n\r\n", "x".repeat(32_700));
    let stalls_in_body = server(|mut stream| {
        read_head(&stream);
        _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n");
        wait_for_hangup(stream);
    });
    let ports = [
        answering("HTTP/1.0 200 OK\r\n\r\n"),
        answering("HTTP/1.1 200 OK\nServer: bare\n\n"),
        answering("HTTP/1.1 204\r\n\r\n"),
        answering("HTTP/1.1 399 Odd\r\nContent-Length: 100\r\n\r\ncut"),
        answering("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nno chunk"),
        answering("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n"),
        answering("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n\r\n"),
        answering(large_head),
        stalls_in_body,
    ];
    assert_verdicts("path: /", &ports.map(|port| (port, PASSES)));
}

#[test]
fn headers_that_a_browser_forgives_pass() {
    let many = "Set-Cookie: a=b\r\n".repeat(200);
    let headers = ["Name : value\r\n", "Name: folded\r\n value\r\n", "No colon\r\n", &many];
    let cases = headers.map(|headers| (answering(format!("HTTP/1.1 200 OK\r\n{headers}\r\n")), PASSES));
    assert_verdicts("path: /", &cases);
}

#[test]
fn a_server_that_does_not_wait_for_the_request_passes() {
    let (scene, daemon) = check_through_tor("path: /", Site::AnswersAtOnce);
    assert_eq!(verdicts(&scene), [PASSES]);
    assert!(!daemon.log().contains("fails its health check"));
}

#[test]
fn what_comes_in_place_of_an_answer_is_named() {
    assert_verdicts(
        "path: /",
        &[
            (answering(""), "it gives no HTTP answer: it closes the connection"),
            (endless("", "HTTP/1.1 100 Continue\r\n\r\n"), "it sends 256 KiB without the expected answer"),
            (with_status(101), "expected HTTP 200-399, but it answers with HTTP 101"),
        ],
    );
}

#[test]
fn the_text_is_found_however_the_body_is_framed() {
    let ends_at_the_limit = format!("HTTP/1.1 200 OK\r\n\r\n{}ready", "x".repeat((64 << 10) - 5));
    let ports = [
        answering("HTTP/1.1 200 OK\r\nContent-Length: 12\r\n\r\nall is ready"),
        answering("HTTP/1.0 200 OK\n\nready"),
        answering(
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nre\r\n2\r\nad\r\n1\r\ny\r\n0\r\n\r\n",
        ),
        answering(*b"HTTP/1.1 200 OK\r\nContent-Encoding: UTF-8\r\n\r\n\xff\0ready"),
        answering(ends_at_the_limit),
        endless("HTTP/1.1 200 OK\r\n\r\nready", "x"),
    ];
    assert_verdicts("expect-body: ready", &ports.map(|port| (port, PASSES)));
}

#[test]
fn a_body_without_the_text_fails_within_bounds_and_says_what_came() {
    let got = |what: &str| format!(r#"expected "ready" in the body, but got {what}"#);
    let too_much = got(&format!(r#"65536 bytes without it and read no more: "{}"..."#, "x".repeat(60)));
    let ends_past_the_limit = format!("HTTP/1.1 200 OK\r\n\r\n{}ready", "x".repeat((64 << 10) - 4));
    let stalls = server(|mut stream| {
        read_head(&stream);
        _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\nrea");
        wait_for_hangup(stream);
    });
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
    assert_verdicts(
        "expect-body: ready",
        &[
            (answering("HTTP/1.1 200 OK\r\n\r\nREADY\n"), &got(r#"6 bytes without it: "READY""#)),
            (answering("HTTP/1.1 200 ready\r\nState: ready\r\n\r\n"), &got("0 bytes without it")),
            (
                answering("HTTP/1.1 503 Busy\r\n\r\nready"),
                "expected HTTP 200-399, but it answers with HTTP 503",
            ),
            (
                answering("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nr"),
                &got(r#"1 byte without it before it broke off: "r""#),
            ),
            (stalls, &got(r#"3 bytes without it before the time was up: "rea""#)),
            (answering(ends_past_the_limit), &too_much),
            (endless("HTTP/1.1 200 OK\r\n\r\n", "x"), &too_much),
            (endless(chunked, "8\r\nxxxxxxxx\r\n"), &too_much),
            (endless(chunked, "0001\r\nx\r\n"), "it sends 256 KiB without the expected answer"),
            (
                answering(*b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n\x1f\x8b\x08"),
                "expected a body that is not compressed, but it sends a compressed one",
            ),
        ],
    );
}

#[test]
fn a_quoted_body_can_neither_start_a_line_nor_steer_a_terminal() {
    let port = answering("HTTP/1.1 200 OK\r\n\r\na\"\r\nERROR\u{1b}[2J\u{202e}\u{9b}\0z");
    let (scene, daemon) = check_directly("expect-body: ready", &[port]);
    let quoted = r#": "a\"\r\nERROR\u{1b}[2J\u{202e}\u{9b}\0z""#;
    let verdict = &verdicts(&scene)[0];
    assert!(verdict.ends_with(quoted), "{verdict}");
    daemon.await_log(quoted, 1, 30);
    let (_, table) = scene.install.run(&["status"]);
    assert!(table.contains(quoted), "{table}");
}

/// A TLS server that says "ready", and reports the server name and the request of each probe.
fn recording_tls_server() -> (u16, impl Fn() -> (Option<String>, Vec<String>)) {
    let (sender, probes) = mpsc::channel();
    let port = tls_server(move |mut stream| {
        let head = read_head(&mut stream);
        _ = sender.send((stream.conn.server_name().map(str::to_owned), head));
        _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nready");
    });
    (port, move || probes.recv_timeout(Duration::from_secs(60)).unwrap())
}

#[test]
fn tls_through_tor_goes_to_port_443_and_asks_for_the_frontend() {
    let (port, next_probe) = recording_tls_server();
    let site = Site::Forwards { virtual_port: 443, to: port };
    let (scene, _daemon) = check_through_tor("tls: true, expect-body: ready", site);
    assert_eq!(verdicts(&scene), [PASSES]);
    let frontend = scene.key.address.to_string();
    let (name, head) = next_probe();
    assert_eq!(name.as_ref(), Some(&frontend));
    let host = format!("host: {frontend}");
    let expected =
        ["GET / HTTP/1.1", &host, "user-agent: onionbraid", "connection: close", "accept-encoding: identity"];
    assert_eq!(head, expected);
}

#[test]
fn host_is_the_header_and_less_its_port_the_server_name() {
    for (host, server_name) in
        [("shop.example:8443", Some("shop.example")), ("192.0.2.1", None), ("[2001:db8::1]:443", None)]
    {
        let (port, next_probe) = recording_tls_server();
        let (scene, _daemon) = check_directly(&format!("tls: true, host: '{host}'"), &[port]);
        assert_eq!(verdicts(&scene), [PASSES]);
        let (name, head) = next_probe();
        assert_eq!(name.as_deref(), server_name);
        assert_eq!(head[..2], ["GET / HTTP/1.1", &format!("host: {host}")]);
    }
}

#[test]
fn tls_alone_wants_a_handshake_and_sends_no_request() {
    let (port, next_probe) = recording_tls_server();
    let after_hello = |answer: &'static [u8]| {
        server(move |mut stream| {
            _ = stream.read(&mut [0; 4096]);
            _ = stream.write_all(answer);
        })
    };
    assert_verdicts(
        "tls: true",
        &[
            (port, PASSES),
            (
                after_hello(b"HTTP/1.1 400 Bad Request\r\n\r\n"),
                "expected TLS, but it answers in another protocol, such as plain HTTP",
            ),
            (after_hello(b""), "expected TLS, but it closes the connection"),
            (server(wait_for_hangup), "no answer in time"),
        ],
    );
    assert!(next_probe().1.is_empty());
}

#[test]
fn a_body_in_tls_may_end_without_close_notify() {
    let (port, _next_probe) = recording_tls_server();
    let why = r#"expected "open" in the body, but got 5 bytes without it: "ready""#;
    assert_verdicts("tls: true, expect-body: open", &[(port, why)]);
}

#[test]
fn openssl_passes_with_any_certificate_and_its_refusals_are_named() {
    let curve = |name| format!("ec -pkeyopt ec_paramgen_curve:{name}");
    let refuses = |alert| format!("expected TLS, but it refuses with the alert {alert}");
    let servers = [
        (OpensslServer::start("rsa:2048", "-tls1_2"), PASSES.to_owned()),
        (OpensslServer::start("rsa:2048", "-tls1_3"), PASSES.to_owned()),
        (OpensslServer::start(&curve("P-256"), "-tls1_2"), PASSES.to_owned()),
        (OpensslServer::start(&curve("P-521"), "-tls1_3"), PASSES.to_owned()),
        (OpensslServer::start("ed25519", "-verify 1"), PASSES.to_owned()),
        (OpensslServer::start("ed25519", "-tls1_3 -Verify 1"), refuses("CertificateRequired")),
        (OpensslServer::start("rsa:2048", "-tls1_2 -cipher AES128-SHA"), refuses("HandshakeFailure")),
    ];
    let cases: Vec<_> = servers.iter().map(|(server, verdict)| (server.port, verdict.as_str())).collect();
    assert_verdicts("tls: true, expect-status: 200, expect-body: Ciphers supported", &cases);
}

#[test]
fn the_status_follows_a_failure_that_changes() {
    let status = Arc::new(AtomicU16::new(503));
    let port = server({
        let status = status.clone();
        move |mut stream| {
            read_head(&stream);
            _ = write!(stream, "HTTP/1.1 {status:?} Status\r\n\r\n");
        }
    });
    let (scene, _daemon) = check_directly("expect-status: 401", &[port]);
    assert_eq!(verdicts(&scene), ["expected HTTP 401, but it answers with HTTP 503"]);
    status.store(404, Ordering::SeqCst);
    wait_until("the new reason", 30, || verdicts(&scene)[0].ends_with("HTTP 404"));
}
