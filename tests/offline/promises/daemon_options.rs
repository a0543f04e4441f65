//! The daemon's flags and variables, each shown to take effect.

use std::fs;
use std::io;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::time::Duration;

use data_encoding::HEXUPPER;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;

use super::flags::help_on;
use super::rigs::{add_options, await_status, install_stand_in_for_tor, succeed};
use crate::support::daemon::Http;
use crate::support::keys::write_private;
use crate::support::process::{Process, Signal, free_port, run};
use crate::support::promised::await_kept;
use crate::support::scene::Scene;
use crate::support::scripted::protocol_info;
use crate::support::{wait_until, web};

fn start(scene: &Scene, options: &str) -> Process {
    let mut command = scene.install.daemon(&scene.tor.socket());
    add_options(&mut command, options);
    scene.install.spawn(&mut command)
}

#[track_caller]
fn await_ready(scene: &Scene, options: &str) {
    let promised = json!({"onionbraid": {"ready": true}});
    await_kept(&format!("with `{options}`, status"), &promised, || scene.install.status());
}

#[track_caller]
fn await_socket(scene: &Scene, path: &str, options: &str) {
    wait_until(&format!("a status socket at {path}, with `{options}`"), 30, || {
        UnixStream::connect(scene.install.path(path)).is_ok()
    });
}

fn remove_the_status_socket_setting(scene: &Scene) {
    scene.install.edit("status-socket-location:", "#");
}

#[test]
fn the_config_is_named_by_flag_or_variable() {
    for options in [
        "-c other --hs-version v3",
        "--config=absent -cother",
        "ONIONBALANCE_CONFIG=other",
        "ONIONBALANCE_CONFIG=absent --config other",
    ] {
        let scene = Scene::new(1);
        fs::rename(scene.install.path("config.yaml"), scene.install.path("other")).unwrap();
        let _daemon = start(&scene, options);
        await_ready(&scene, options);
    }
}

#[test]
fn the_control_socket_is_named_by_variable() {
    let scene = Scene::new(1);
    let install = &scene.install;
    let _daemon = scene.start();
    scene.await_published();
    // Without the variable the command would go for the host's own tor, so the help has to vouch for it first.
    let variable = "ONIONBALANCE_TOR_CONTROL_SOCKET";
    assert!(help_on(&succeed(install, "check --help"), "socket").contains(variable), "{variable} is gone");
    run(install.command().args(["check", "--live", "-p", "0"]).env(variable, scene.tor.socket()));
}

#[test]
fn the_control_port_is_tried_after_the_socket() {
    for host in ["", "-i localhost", "--ip 127.0.0.1"] {
        let scene = Scene::new(1);
        let socket = scene.tor.socket();
        let port = web::server(move |mut daemon| {
            let mut tor = UnixStream::connect(&socket).unwrap();
            let mut from_tor = tor.try_clone().unwrap();
            let mut to_daemon = daemon.try_clone().unwrap();
            std::thread::spawn(move || io::copy(&mut from_tor, &mut to_daemon));
            _ = io::copy(&mut daemon, &mut tor);
        });
        let options = format!("-s absent -p {port} {host}");
        let _daemon = start(&scene, &options);
        await_ready(&scene, &options);
    }
}

#[test]
fn the_cookie_file_is_the_one_that_is_proved_to_tor() {
    const COOKIE: &[u8] = b"0123456789abcdef0123456789abcdef";
    const TORS_NONCE: [u8; 32] = [7; 32];
    let hash = |direction: &str, challenge: &str| {
        let nonce = HEXUPPER.decode(challenge.rsplit(' ').next().unwrap().as_bytes()).unwrap();
        let key = format!("Tor safe cookie authentication {direction} hash");
        let hmac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).unwrap();
        HEXUPPER.encode(&hmac.chain_update([COOKIE, &nonce, &TORS_NONCE].concat()).finalize().into_bytes())
    };
    for options in ["--tor-cookie-file cookie", "ONIONBRAID_TOR_COOKIE_FILE=cookie"] {
        let scene = Scene::new(1);
        write_private(&scene.install.path("cookie"), COOKIE);
        let (tell, challenges) = std::sync::mpsc::channel();
        scene.tor.script(move |line| match line.split(' ').next()? {
            "PROTOCOLINFO" => Some(protocol_info("METHODS=COOKIE,SAFECOOKIE COOKIEFILE=\"absent\"")),
            "AUTHCHALLENGE" => {
                _ = tell.send(line.to_owned());
                let [hash, nonce] = [hash("server-to-controller", line), HEXUPPER.encode(&TORS_NONCE)];
                Some(format!("250 AUTHCHALLENGE SERVERHASH={hash} SERVERNONCE={nonce}\r\n"))
            }
            _ => None,
        });
        let _daemon = start(&scene, options);
        let challenge = challenges.recv_timeout(Duration::from_secs(30)).unwrap();
        let login = format!("AUTHENTICATE {}", hash("controller-to-server", &challenge));
        wait_until(&format!("tor to be sent the proof of `{options}`"), 30, || scene.tor.count(&login) > 0);
    }
}

#[test]
fn passwords_reach_tor() {
    const PASSWORD: &str = "METHODS=HASHEDPASSWORD";
    for (offer, options, secret) in [
        (PASSWORD, "--tor-password-file password", "in a file"),
        (PASSWORD, "ONIONBRAID_TOR_PASSWORD_FILE=password", "in a file"),
        (PASSWORD, "ONIONBRAID_TOR_PASSWORD=direct", "direct"),
        (PASSWORD, "ONIONBRAID_TOR_PASSWORD=direct ONIONBRAID_TOR_PASSWORD_FILE=password", "in a file"),
    ] {
        let scene = Scene::new(1);
        write_private(&scene.install.path("password"), b"in a file\n");
        scene.tor.script(move |line| line.starts_with("PROTOCOLINFO").then(|| protocol_info(offer)));
        let _daemon = start(&scene, options);
        let login = format!("AUTHENTICATE {}", HEXUPPER.encode(secret.as_bytes()));
        wait_until(&format!("tor to be sent the secret of `{options}`"), 30, || scene.tor.count(&login) > 0);
    }
}

#[test]
fn is_testnet_counts_when_tor_will_not_say() {
    // A test network's time period lasts 24 votes, here a day, whatever the consensus says.
    for (options, period_minutes) in [("", 720), ("--is-testnet", 1440)] {
        let scene = Scene::new(1);
        scene.tor.state().relays.params += " hsdir_interval=720";
        scene.tor.state().vote();
        scene
            .tor
            .script(|line| (line == "GETCONF TestingTorNetwork").then(|| "552 Unrecognized\r\n".to_owned()));
        let _daemon = start(&scene, options);
        await_status(&scene.install, &json!({"services": [{"periods": [{}, {}]}]}));
        let found = scene.install.status()["services"][0]["periods"][0]["period"].as_u64().unwrap();
        let expected = onionbraid::clock::wall().0 / 60 / period_minutes;
        assert!(
            found.abs_diff(expected) <= 3,
            "with `{options}` the time period is {found}, not near {expected}"
        );
    }
}

#[test]
fn the_log_level_is_set_by_flag_or_variable_in_pythons_words() {
    for (options, levels) in [
        ("", "INFO WARN"),
        ("-v debug", "DEBUG INFO WARN"),
        ("-v NOTSET", "DEBUG INFO WARN"),
        ("--verbosity Info", "INFO WARN"),
        ("-v warning", "WARN"),
        ("-v warn", "WARN"),
        ("-v error", ""),
        ("-v critical", ""),
        ("-v fatal", ""),
        ("ONIONBALANCE_LOG_LEVEL=WARNING", "WARN"),
        ("ONIONBALANCE_LOG_LEVEL=error -v info", "INFO WARN"),
        ("ONIONBALANCE_LOG_LEVEL=nonsense", "INFO WARN"),
    ] {
        let scene = Scene::new(1);
        scene.install.set("colour: an unknown key gets a warning");
        let mut daemon = start(&scene, options);
        await_ready(&scene, options);
        daemon.signal(Signal::TERM);
        daemon.exit_status();
        let log = daemon.log();
        let found: Vec<_> =
            ["DEBUG", "INFO", "WARN"].into_iter().filter(|level| log.contains(level)).collect();
        assert_eq!(found.join(" "), levels, "the levels that are logged with `{options}`");
    }
}

#[test]
fn the_log_format_is_set_by_flag_or_variable() {
    for (options, is_json) in [
        ("", false),
        ("--log-format json", true),
        ("ONIONBRAID_LOG_FORMAT=JSON", true),
        ("ONIONBRAID_LOG_FORMAT=json --log-format text", false),
    ] {
        let scene = Scene::new(1);
        let daemon = start(&scene, options);
        daemon.await_log("INFO", 1, 30);
        assert_eq!(daemon.log().starts_with('{'), is_json, "whether the log is JSON with `{options}`");
    }
}

#[test]
fn the_http_port_of_the_flag_wins_over_the_variable_and_that_over_the_config() {
    let [in_config, in_variable, in_flag] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
    for (options, address) in [
        (String::new(), &in_config),
        (format!("ONIONBRAID_LISTEN={in_variable}"), &in_variable),
        (format!("ONIONBRAID_LISTEN={in_variable} --listen {in_flag}"), &in_flag),
    ] {
        let scene = Scene::new(1);
        scene.install.edit("services:", &format!("listen: {in_config}\nservices:"));
        let _daemon = start(&scene, &options);
        assert_eq!(Http::awaited(&format!("`listen` and `{options}`"), address).code("/healthz"), 200);
    }
}

#[test]
fn the_status_socket_is_placed_by_variable_or_by_systemd() {
    let scene = Scene::new(1);
    let options = "ONIONBALANCE_STATUS_SOCKET_LOCATION=named";
    let _first = start(&scene, options);
    await_socket(&scene, "named", options);

    remove_the_status_socket_setting(&scene);
    fs::create_dir(scene.install.path("run")).unwrap();
    let options = "RUNTIME_DIRECTORY=run";
    let _second = start(&scene, options);
    await_socket(&scene, "run/control", options);
}

#[test]
fn systemd_hears_of_the_start_the_watchdog_a_reload_and_the_stop() {
    let scene = Scene::new(1);
    let path = scene.install.path("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let await_message = |state: &str| {
        wait_until(&format!("{state} on NOTIFY_SOCKET"), 30, || {
            let mut message = [0; 4096];
            let length = systemd.recv(&mut message).unwrap_or(0);
            String::from_utf8_lossy(&message[..length]).contains(state)
        });
    };
    // The watchdog counts only for the process that WATCHDOG_PID names, and `exec` keeps the shell's number.
    let daemon = scene.install.daemon(&scene.tor.socket());
    let mut shell = scene.install.command_for("sh".as_ref());
    shell.args(["-c", "WATCHDOG_PID=$$ exec \"$@\"", "sh"]).arg(daemon.get_program()).args(daemon.get_args());
    let daemon = scene.install.spawn(shell.env("NOTIFY_SOCKET", &path).env("WATCHDOG_USEC", "3000000"));
    await_message("READY=1");
    await_message("WATCHDOG=1");
    daemon.signal(Signal::HUP);
    await_message("RELOADING=1");
    await_message("READY=1");
    daemon.signal(Signal::TERM);
    await_message("STOPPING=1");
}

#[test]
fn spawn_tor_runs_the_tor_on_path_with_its_torrc_and_its_folder() {
    for (options, folder) in [
        ("", "etc/tor-data"),
        ("STATE_DIRECTORY=state", "state/tor-data"),
        ("STATE_DIRECTORY=state ONIONBRAID_TOR_DATA=named", "named"),
        ("ONIONBRAID_TOR_DATA=named --tor-data flagged", "flagged"),
    ] {
        let scene = Scene::new(1);
        let install = &scene.install;
        scene.key.write(&install.path("key"));
        install.write(
            "etc/config.yaml",
            &format!("services:\n- key: ../key\n  instances: [{}]\n", scene.addresses()[0]),
        );
        install_stand_in_for_tor(
            install,
            &format!("ln -s {} {folder}/control", scene.tor.socket().display()),
        );

        let mut command = install.command();
        command.env("PATH", install.path("bin"));
        add_options(&mut command, &format!("-c etc/config.yaml --spawn-tor --torrc bridges {options}"));
        let _daemon = install.spawn(&mut command);
        await_socket(&scene, &format!("{folder}/status"), options);
        scene.await_published();
        let arguments = fs::read_to_string(install.path("tor-arguments")).unwrap();
        assert!(arguments.contains(" -f bridges "), "--torrc does not reach tor: {arguments}");
    }
}
