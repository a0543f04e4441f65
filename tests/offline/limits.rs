//! Input past each stated limit, and text that tries to pass for something else.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::process::Command;

use crate::support::daemon::{Install, binary};
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::process::run;
use crate::support::scene::Scene;
use crate::support::wait_until;

/// Runs `check` with 1 GiB of address space. Its limit on CPU time only keeps a regression from hanging the tests.
#[track_caller]
fn assert_refused(install: &Install, expected: &str) {
    let capped = ["-c", r#"ulimit -v 1048576 -t 60 && exec "$0" check"#];
    let output = install.command_for("bash".as_ref()).args(capped).arg(binary()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && said.contains(expected) && said.len() < 2000,
        "{expected}: {said:.2000}"
    );
}

#[test]
fn an_outsized_config_or_list_is_refused_in_words() {
    let install = Install::empty();
    KeyFile::new(KeyFormat::Pem).write(&install.path("key"));
    let wide = format!("- &a [{}]\n- [{}]\n", "x,".repeat(100_000), "*a,".repeat(100_000));
    let long = format!("- &a {}\n- [{}]\n", "x".repeat(1 << 20), "*a,".repeat(1000));
    for (text, expected) in [
        ("#".repeat(17 << 20), "over the limit of 16384 KiB"),
        ("[".repeat(16 << 20), "brackets"),
        ("[".repeat(400_000), "over 128 levels"),
        ("[\"]\",".repeat(200_000), "over 128 levels"),
        (
            format!("%TAG ! {}\n--- [{}]", "x".repeat(8 << 20), "!a b,".repeat(100_000)),
            "a %TAG or other directive of over 1024 bytes",
        ),
        (format!("[{}]", "a,".repeat(8_000_000)), "colons, commas"),
        (format!("[{}]", "&a x,".repeat(490_000)), "anchors and tags"),
        (format!("[{}]", "!t x,".repeat(490_000)), "anchors and tags"),
        (
            format!("- &a [{}]\n- [{}]\n{}", "x,".repeat(900), "*a,".repeat(900), "- 'a'#\n".repeat(2000)),
            "comment",
        ),
        ("- ".repeat(200_000), "over 128 levels"),
        (wide, "aliases are expanded"),
        (long, "aliases are expanded"),
        (
            format!("services: [{{key: key, instances: [{0}]}}]\ninstances: [{0}]", "a".repeat(4 << 20)),
            "instance 1",
        ),
    ] {
        install.write("config.yaml", &text);
        assert_refused(&install, expected);
        install.write("list", &text);
        install.write("config.yaml", "services: [{key: key, instances-from: list}]");
        assert_refused(&install, expected);
    }
}

#[test]
fn a_folder_of_lists_has_the_limits_of_one() {
    let install = Install::empty();
    KeyFile::new(KeyFormat::Pem).write(&install.path("key"));
    install.write("config.yaml", "services: [{key: key, instances-from: lists}]");
    install.write("lists/0", &"#".repeat(1 << 20));
    let link = |number: u32| {
        fs::hard_link(install.path("lists/0"), install.path(&format!("lists/{number}"))).unwrap()
    };
    for number in 1..10_000 {
        link(number);
    }
    assert_refused(&install, "together over the limit");
    link(10_000);
    assert_refused(&install, "over 10000 entries");
}

#[test]
fn no_path_may_be_a_device_a_pipe_or_a_huge_file() {
    let install = Install::empty();
    let backend = KeyFile::new(KeyFormat::Pem).address;
    KeyFile::new(KeyFormat::Pem).write(&install.path("key"));
    run(Command::new("mkfifo").arg(install.path("pipe")));
    File::create(install.path("huge")).unwrap().set_len(8 << 30).unwrap();
    for (path, expected) in
        [("/dev/zero", "regular file"), ("pipe", "regular file"), ("huge", "over the limit")]
    {
        for service in [
            format!("key: {path}, instances: []"),
            format!("key: key, instances-from: {path}"),
            format!("key: key, instances: [{{address: {backend}, client-key: {path}}}]"),
        ] {
            install.write("config.yaml", &format!("services: [{{{service}}}]"));
            assert_refused(&install, expected);
        }
        fs::remove_file(install.path("config.yaml")).unwrap();
        std::os::unix::fs::symlink(path, install.path("config.yaml")).unwrap();
        assert_refused(&install, expected);
        fs::remove_file(install.path("config.yaml")).unwrap();
    }
}

#[test]
fn an_endless_reply_ends_the_connection_and_the_daemon_carries_on() {
    let scene = Scene::new(1);
    let mut floods = vec![
        format!("250+md=\r\n{}", "some line of a block without an end\r\n".repeat(2 << 20)),
        "2".repeat(2 << 20),
    ];
    scene.tor.script(move |line| line.starts_with("GETINFO dir/").then(|| floods.pop()).flatten());
    let daemon = scene.start();
    daemon.await_log("a line of over 1 MiB", 1, 60);
    daemon.await_log("a reply of over 64 MiB", 1, 60);
    scene.await_published();
    assert!(daemon.status_field("VmHWM") < 64.0 * 1024.0);
}

#[test]
fn peers_that_stall_or_flood_hold_up_nothing() {
    let scene = Scene::new(2);
    let (daemon, http) = scene.install.start_listening(&scene.tor.socket());
    let stalled =
        Vec::from_iter((0..300).map(|_| {
            (TcpStream::connect(&http.0).unwrap(), UnixStream::connect(scene.install.path("status")))
        }));
    assert_eq!(http.code("/healthz"), 200);
    scene.install.set_on("web2", "drain: true");
    scene.await_only(&[0]);
    assert_eq!(scene.install.states(), "up draining");
    for (index, status, words) in [(0, "503", "too many connections"), (299, "408", "may take 10s")] {
        let refusal = std::io::read_to_string(&stalled[index].0).unwrap();
        assert!(refusal.starts_with(&format!("HTTP/1.1 {status}")) && refusal.contains(words), "{refusal}");
    }
    daemon.assert_logged("the HTTP port has over 256 connections", 1);

    let mut flood = TcpStream::connect(&http.0).unwrap();
    flood.write_all(b"GET /healthz HTTP/1.1\r\nX: ").unwrap();
    wait_until("an endless request to be cut off", 30, || flood.write_all(&[b'x'; 1 << 16]).is_err());
}

#[test]
fn text_from_outside_forges_no_line_and_steers_no_terminal() {
    const HOSTILE: &str = r#""a\r\nFORGED 1\e[2J\x9b\u202e\u2028\"}""#;
    let scene = Scene::new(1);
    scene.install.edit("web1", HOSTILE);
    scene.install.set(&format!("name: {HOSTILE}"));
    scene.install.set(&format!("{HOSTILE}: 1"));
    let mut refusals = vec!["551 x\x1b[2J\rFORGED\r\n".to_owned()];
    scene.tor.script(move |line| line.starts_with("HSFETCH").then(|| refusals.pop()).flatten());
    let daemon =
        scene.install.spawn(scene.install.daemon(&scene.tor.socket()).args(["-v", "debug", "--listen", "0"]));
    scene.await_published();
    daemon.await_log("published", 2, 30);
    let metrics = crate::support::daemon::Http::of(&daemon).request("GET", "/metrics").1;
    for text in [daemon.log(), scene.install.run(&["status"]).1, scene.install.run(&["check"]).1, metrics] {
        assert!(
            text.contains("FORGED") && !text.contains(['\x1b', '\r', '\u{9b}', '\u{202e}', '\u{2028}']),
            "{text}"
        );
        assert!(text.lines().all(|line| !line.trim_start().starts_with("FORGED")), "{text}");
    }
    assert!(scene.tor.state().commands.iter().all(|command| !command.contains("FORGED")));

    let install = Install::new(&[(&scene.key, &scene.addresses())]);
    install.set(r#"health-check: {path: "/ HTTP/1.1\r\nForged: 1"}"#);
    assert_refused(&install, "is not a path");
}

/// No thread can have such a stack, so the task that starts one to write the status panics.
#[test]
fn a_task_that_dies_takes_the_process_down() {
    let scene = Scene::new(1);
    let mut command = scene.install.daemon(&scene.tor.socket());
    let mut daemon = scene.install.spawn(command.env("RUST_MIN_STACK", (1_u64 << 60).to_string()));
    daemon.await_log("connected to tor", 1, 30);
    scene.install.run(&["status"]);
    assert_eq!(daemon.exit_status().code(), Some(70));
    assert!(daemon.log().contains("panicked"), "{}", daemon.log());
}

/// A reload has a smaller stack than a start.
#[test]
fn a_running_daemon_reads_the_deepest_config_and_refuses_a_deeper_one() {
    let scene = Scene::new(1);
    let daemon = scene.start();
    scene.await_published();
    let merged = |depth| format!("<<: {}{{colour: blue}}{}", "{<<: ".repeat(depth), "}".repeat(depth));
    scene.install.set(&merged(124));
    daemon.await_log("unknown key `colour`", 1, 30);
    scene.install.set(&merged(125));
    daemon.await_log("over 128 levels", 1, 30);
}
