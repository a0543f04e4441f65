//! The control port, named as torrc and other tools name it.

use std::fs;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use super::files::assert_says;
use crate::support::process::{Process, free_port};
use crate::support::scene::Scene;
use crate::support::web;

/// A TCP port that leads to the scripted tor.
fn control_port(scene: &Scene) -> u16 {
    let socket = scene.tor.socket();
    web::server(move |mut daemon| {
        let mut tor = UnixStream::connect(&socket).unwrap();
        let mut from_tor = tor.try_clone().unwrap();
        let mut to_daemon = daemon.try_clone().unwrap();
        std::thread::spawn(move || {
            _ = io::copy(&mut from_tor, &mut to_daemon);
            to_daemon.shutdown(Shutdown::Both)
        });
        _ = io::copy(&mut daemon, &mut tor);
    })
}

fn start(scene: &Scene, args: &[&str]) -> Process {
    let install = &scene.install;
    install.spawn(install.daemon(&install.path("absent")).args(args))
}

#[test]
fn each_flag_takes_each_spelling() {
    let scene = Scene::new(1);
    let port = control_port(&scene);
    let tcp = format!("127.0.0.1:{port}");
    let socket = scene.tor.socket().display().to_string();
    let spellings = [
        (tcp.clone(), tcp.clone()),
        (format!("tcp://{tcp}"), tcp.clone()),
        (format!("localhost:{port}"), format!("localhost:{port}")),
        (format!("[::ffff:127.0.0.1]:{port}"), format!("[::ffff:127.0.0.1]:{port}")),
        (format!("unix:{socket}"), socket.clone()),
        (format!("unix://{socket}"), socket.clone()),
        (format!("unix:\"{socket}\" GroupWritable"), socket.clone()),
        (socket.clone(), socket.clone()),
    ];
    for flag in ["-i", "-p", "-s"] {
        for (spelling, endpoint) in &spellings {
            let daemon = start(&scene, &[flag, spelling]);
            daemon.await_log(&format!("connected to tor 0.4.9.11 at {endpoint}\n"), 1, 10);
        }
    }
    let port = port.to_string();
    for args in [&["-i", &port][..], &["-i", &tcp, "-p", &port], &["-i", "::ffff:127.0.0.1", "-p", &port]] {
        start(&scene, args).await_log("connected to tor", 1, 10);
    }
}

#[test]
fn what_names_no_single_port_is_refused_with_the_cure() {
    let scene = Scene::new(1);
    let [one, other] = [free_port(), free_port()].map(|port| port.to_string());
    for (args, code, cure) in [
        (&["-p", "auto"][..], 2, "ControlPortWriteToFile"),
        (&["-i", "127.0.0.1:auto"], 2, "ControlPortWriteToFile"),
        (&["-i", "127.0.0.1:99999"], 2, "127.0.0.1:9051"),
        (&["-p", "99999"], 2, "127.0.0.1:9051"),
        (&["-p", "localhost"], 2, "127.0.0.1:9051"),
        (&["-i", &format!("127.0.0.1:{one}"), "-p", &other], 1, "give only one"),
    ] {
        let mut daemon = start(&scene, args);
        assert_eq!(daemon.exit_status().code(), Some(code), "{args:?}");
        assert_says(&daemon.log(), &[cure]);
    }
}

#[test]
fn the_file_of_control_port_write_to_file_is_read_at_each_connection() {
    let scene = Scene::new(1);
    let install = &scene.install;
    let daemon = install.start(&install.path("ports"));
    daemon.await_log("waiting for tor", 1, 10);
    let [first, second] = [control_port(&scene), control_port(&scene)];
    let socket = scene.tor.socket().display().to_string();
    for (text, endpoint) in [
        (format!("PORT=127.0.0.1:{first}\n"), format!("127.0.0.1:{first}")),
        (
            format!("PORT=127.0.0.1:{}\r\nPORT=127.0.0.1:{second}\r\n", free_port()),
            format!("127.0.0.1:{second}"),
        ),
        (format!("PORT=::ffff:127.0.0.1:{first}\n"), format!("[::ffff:127.0.0.1]:{first}")),
        (format!("UNIX_PORT={socket}\n"), socket),
    ] {
        install.write("ports.tmp", &text);
        fs::rename(install.path("ports.tmp"), install.path("ports")).unwrap();
        scene.tor.state().disconnect();
        daemon.await_log(&format!("connected to tor 0.4.9.11 at {endpoint}\n"), 1, 30);
    }
    scene.await_published();
}

#[test]
fn another_file_in_its_place_is_named_and_not_quoted() {
    let scene = Scene::new(1);
    scene.install.write("cookie", "top secret");
    let daemon = scene.install.start(&scene.install.path("cookie"));
    daemon.await_log("has no PORT= line", 1, 10);
    assert!(!daemon.log().contains("top secret"));
}
