//! Probes as the real binary makes them.

use std::io::Write;
use std::sync::{Arc, Mutex};

use crate::support::scene::Scene;
use crate::support::scripted::OK;
use crate::support::wait_until;
use crate::support::web::{App, read_head, server};

fn answering(answer: &'static str) -> u16 {
    server(move |mut stream| {
        read_head(&stream);
        _ = stream.write_all(answer.as_bytes());
    })
}

#[test]
fn a_direct_check_takes_a_stopped_application_out_and_back_in() {
    let scene = Scene::new(2);
    let apps = ["web1", "web2"].map(App::new);
    scene.install.set("health-check: {via: direct, interval: 1s}");
    scene.install.set_on("web1", &format!("check-address: localhost:{}", apps[0].port));
    scene.install.set_on("web2", &format!("check-address: 127.0.0.1:{}", apps[1].port));
    let (daemon, http) = scene.install.start_listening(&scene.tor.socket());
    scene.await_published();
    apps[0].stop();
    scene.await_only(&[1]);
    let (code, table) = scene.install.run(&["status"]);
    assert!(
        code == 1 && table.contains("unhealthy") && table.contains("the connection is refused"),
        "{table}"
    );
    assert_eq!((http.metric("backends{", "unhealthy"), http.metric("backends_listed", "")), (1.0, 1.0));
    assert!(http.metric("probes_total", "failed") >= 3.0);
    apps[0].start();
    scene.await_published();
    daemon.await_log("passes its probes again", 1, 30);
    assert_eq!(scene.tor.count("SETCONF") + scene.tor.count("GETINFO net/"), 0);
}

#[test]
fn only_a_2xx_or_3xx_passes_and_no_answer_is_read_without_end() {
    let scene = Scene::new(6);
    let request = Arc::new(Mutex::new(String::new()));
    let heard = request.clone();
    let ports = [
        server(move |mut stream| {
            *heard.lock().unwrap() = read_head(&stream).join("\r\n");
            _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
            while stream.write_all(&[b'x'; 4096]).is_ok() {}
        }),
        answering("HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n"),
        answering("HTTP/1.0 503 Busy\r\n\r\n"),
        answering("SSH-2.0-x\r\n"),
        server(|mut stream| {
            read_head(&stream);
            _ = stream.write_all(b"HTTP/1.1 200 OK\r\nEndless: ");
            while stream.write_all(&[b'x'; 4096]).is_ok() {}
        }),
        server(|stream| _ = std::io::read_to_string(stream)),
    ];
    scene
        .install
        .set("health-check: {via: direct, path: '/up?deep=1', interval: 1s, timeout: 2s, fall: 1, rise: 1}");
    for (number, port) in (1..).zip(ports) {
        scene.install.set_on(&format!("web{number}"), &format!("check-address: 127.0.0.1:{port}"));
    }
    let _daemon = scene.start();
    let expected = [
        "expected HTTP 200-399, but it answers with HTTP 503",
        "no HTTP answer: what it sends is not HTTP/1",
        "no HTTP answer: its headers are too long or too many",
        "no answer in time",
    ];
    wait_until("each verdict", 30, || {
        let instances = &scene.install.status()["services"][0]["instances"];
        let says = |(index, reason): (usize, &str)| {
            instances[index]["reason"].as_str().is_some_and(|text| text.ends_with(reason))
        };
        (0..2).all(|index| instances[index]["check"] == "passing") && (2..).zip(expected).all(says)
    });
    let request = request.lock().unwrap().clone();
    assert!(
        request.starts_with("GET /up?deep=1 HTTP/1.1\r\n")
            && request.contains(&scene.key.address.to_string()),
        "{request}"
    );
}

#[test]
fn a_tor_that_will_not_open_a_listener_changes_no_verdict() {
    let scene = Scene::new(2);
    scene.install.set("health-check: {interval: 1s, fall: 1}");
    scene.tor.script(|line| {
        (line == "GETINFO net/listeners/socks").then(|| format!("250-net/listeners/socks=\r\n{OK}"))
    });
    let (daemon, http) = scene.install.start_listening(&scene.tor.socket());
    wait_until("several probes", 30, || http.metric("probes_total", "not_made") >= 4.0);
    scene.await_published();
    assert_eq!(scene.install.states(), "up up");
    daemon.assert_logged("cannot be made", 1);
}

#[test]
fn weights_and_drains_apply_live_and_show_in_status() {
    let scene = Scene::new(3);
    let (_daemon, http) = scene.install.start_listening(&scene.tor.socket());
    scene.await_published();
    scene.install.set_on("web1", "weight: 2");
    scene.install.set_on("web3", "drain: true");
    wait_until("the new shares", 30, || {
        let listing = scene.tor.state().published(&scene.key.address).unwrap_or_default();
        scene.backends.iter().map(|backend| backend.points_in(&listing)).eq([2, 1, 0])
    });
    let first = &scene.install.status()["services"][0]["instances"][0];
    assert_eq!(
        [&first["weight"], &first["share"], &first["targetShare"]].map(|value| value.as_f64()),
        [2.0, 0.6667, 0.6667].map(Some)
    );
    assert_eq!((scene.install.states().as_str(), http.metric("shares_fair", "")), ("up up draining", 1.0));
    wait_until("a healthy status", 30, || scene.install.run(&["status"]).0 == 0);
}
