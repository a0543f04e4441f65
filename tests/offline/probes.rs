//! What the chart's probes ask of the daemon, and how it waits for a tor that starts beside it.

use std::fs;

use crate::support::scene::Scene;
use crate::support::scripted::OK;
use crate::support::wait_until;

#[test]
fn tor_is_healthy_while_it_answers_even_if_it_has_not_bootstrapped() {
    let scene = Scene::without_tor(100, 1);
    let (daemon, http) = scene.install.start_listening(&scene.tor.socket());
    assert_eq!((http.code("/healthz"), http.code("/healthz?tor")), (200, 503));

    scene.tor.script(|line| match line {
        "GETINFO status/enough-dir-info" => Some(format!("250-status/enough-dir-info=0\r\n{OK}")),
        _ => line.contains("consensus").then(|| "551 No consensus available\r\n".to_owned()),
    });
    scene.tor.listen();
    daemon.await_log("waiting for tor to bootstrap", 1, 30);
    wait_until("tor to count as healthy", 30, || http.code("/healthz?tor") == 200);
    assert_eq!(http.metric("tor_connected", ""), 0.0);

    // It takes connections and commands, and answers none.
    scene.tor.script(|_| Some(String::new()));
    wait_until("tor to count as hung", 120, || http.code("/healthz?tor") == 503);
    assert_eq!(http.code("/healthz"), 200);

    scene.tor.script(|_| None);
    wait_until("tor to count as healthy again", 120, || http.code("/healthz?tor") == 200);
}

#[test]
fn a_daemon_is_idle_only_with_a_working_tor_good_settings_and_no_backends() {
    let scene = Scene::without_tor(100, 1);
    let files = &scene.install;
    let with_backend = fs::read_to_string(files.path("config.yaml")).unwrap();
    let without_backends = files.config_text(&[(&scene.key, &[])]);
    files.write("config.yaml", &without_backends);
    let (_daemon, http) = files.start_listening(&scene.tor.socket());
    let await_code = |what, code| wait_until(what, 30, || http.code("/readyz?or-idle") == code);
    assert_eq!(http.code("/readyz?or-idle"), 503);

    scene.tor.script(|line| line.starts_with("+HSPOST").then(|| OK.to_owned()));
    scene.tor.listen();
    await_code("an idle daemon", 200);
    assert_eq!(http.code("/readyz"), 503);

    files.write("config.yaml", "services: [");
    await_code("broken settings to count", 503);
    files.write("config.yaml", &without_backends);
    await_code("mended settings to count", 200);

    files.write("config.yaml", &with_backend);
    wait_until("an upload that is never confirmed", 30, || scene.tor.count("+HSPOST") > 0);
    assert_eq!(http.code("/readyz?or-idle"), 503);
    scene.tor.script(|_| None);
    scene.tor.state().disconnect();
    await_code("a published service", 200);
}

#[test]
fn a_tor_that_is_not_there_is_worth_a_warning_only_if_it_stays_away() {
    let scene = Scene::without_tor(100, 1);
    let daemon = scene.start();
    daemon.await_log("waiting for tor: no control port", 2, 90);
    let log = daemon.log();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("waiting for tor")).collect();
    assert!(lines[0].contains("INFO") && lines[1].contains("WARN"), "{log}");
}
