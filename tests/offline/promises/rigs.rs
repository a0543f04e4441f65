//! Set-ups that several of these files use.

use std::process::Command;

use serde_json::Value;

use crate::support::daemon::{Http, Install};
use crate::support::process::{Process, free_port, run};
use crate::support::promised::await_kept;
use crate::support::scene::Scene;
use crate::support::web::App;

/// Runs a command line whose words have no spaces in them, and returns what it printed.
#[track_caller]
pub fn succeed(install: &Install, line: &str) -> String {
    let (code, output) = install.run(&Vec::from_iter(line.split(' ')));
    assert_eq!(code, 0, "`onionbraid {line}` fails: {output}");
    output
}

/// Takes options as they would be typed in a shell: `NAME=value` for a variable, or else arguments.
pub fn add_options(command: &mut Command, options: &str) {
    for word in options.split_whitespace() {
        match word.split_once('=') {
            Some((name, value)) if !name.starts_with('-') => command.env(name, value),
            _ => command.arg(word),
        };
    }
}

/// Puts a `tor` in `bin` that notes its arguments in `tor-arguments`, runs `shell_line`, and waits.
pub fn install_stand_in_for_tor(install: &Install, shell_line: &str) {
    let path = std::env::var("PATH").unwrap();
    let script = format!("#!/bin/sh\nPATH='{path}'\necho \"$@\" >tor-arguments\n{shell_line}\nexec cat\n");
    install.write("stand-in", &script);
    // Another process makes the copy. A file that this one had open could still be open in a child, and not run.
    run(install.command_for("install".as_ref()).args(["-D", "stand-in", "bin/tor"]));
}

#[track_caller]
pub fn assert_no_warning(install: &Install, config: &str, what: &str) {
    let output = install.command().args(["check", "-c", config]).output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && complaints.is_empty(), "{what}: {complaints}");
}

/// Starts the daemon or a backend with an HTTP port that is known without reading its log.
pub fn spawn_listening(install: &Install, command: &mut Command) -> (Process, Http) {
    let address = format!("127.0.0.1:{}", free_port());
    let daemon = install.spawn(command.args(["--listen", &address]));
    (daemon, Http::awaited("--listen", &address))
}

#[track_caller]
pub fn await_status(install: &Install, promised: &Value) {
    await_kept("status", promised, || install.status());
}

/// A service for which the reports have something to say in every field.
///
/// It is named `shop`, signs with a delegation of 30 days and has one authorized client. Of its backends, `web1` has
/// weight 2 and passes its health check, `web2` is not checked, `web3` has weight 5 and is drained, `web4` has no
/// descriptor, and `web5` fails its health check.
pub struct Shop {
    pub scene: Scene,
    _app: App,
}

impl Shop {
    pub fn new() -> Self {
        let scene = Scene::new(5);
        let install = &scene.install;
        let app = App::new("up");
        succeed(install, "client-key editor --output clients");
        std::fs::remove_file(install.path("clients/editor.auth_private")).unwrap();
        install.delegate(&scene.key, &["--days", "30"]);
        install.set("name: shop");
        install.set("authorized-clients: clients");
        install.set("health-check: {via: direct, interval: 1s, timeout: 1m, fall: 1}");
        install.set_on("web1", "weight: 2");
        install.set_on("web1", &format!("check-address: 127.0.0.1:{}", app.port));
        install.set_on("web3", "weight: 5");
        install.set_on("web3", "drain: true");
        install.set_on("web5", &format!("check-address: 127.0.0.1:{}", free_port()));
        scene.tor.state().descriptors.remove(&scene.addresses()[3].bare());
        Self { scene, _app: app }
    }
}
