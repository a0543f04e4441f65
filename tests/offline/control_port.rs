//! The real binary against a scripted control port.

use std::time::{Duration, Instant};

use crate::support::circuits::Profile;
use crate::support::keys::write_private;
use crate::support::process::Signal;
use crate::support::scene::Scene;
use crate::support::scripted::{OK, block, protocol_info};
use crate::support::wait_until;

#[test]
fn publishes_on_a_live_sized_network_asking_only_for_what_it_needs() {
    let scene = Scene::without_tor(9000, 8);
    scene.tor.listen();
    let daemon = scene.start();
    scene.await_published();
    daemon.await_log("on 8 of 8 HSDirs", 2, 30);
    let asked =
        || scene.tor.state().commands.iter().map(|line| line.matches("md/id/").count()).sum::<usize>();
    assert_eq!(asked(), 4500);
    assert_eq!(scene.tor.count("+HSPOST"), 2);
    assert_eq!(scene.backend_fetches(), 8);
    assert_eq!(scene.tor.count(&format!("HSFETCH {}", scene.key.address.bare())), 5);
    assert!(scene.tor.count("SIGNAL ACTIVE") > 0);
    assert_eq!(scene.tor.count("SIGNAL NEWNYM") + scene.tor.count("SETCONF"), 0);
    assert!(!daemon.log().contains("WARN"));

    for relay in &mut scene.tor.state().relays.all[..20] {
        relay.microdesc += "p accept 80\n";
    }
    scene.tor.state().vote();
    wait_until("the changed microdescriptors to be asked for", 30, || asked() > 4500);
    assert_eq!(asked(), 4510);
}

#[test]
fn a_reply_may_take_longer_than_tor_may_be_silent() {
    let scene = Scene::new(1);
    let length = scene.tor.state().relays.consensus().len();
    scene.tor.state().bytes_per_second = Some(length / 50);
    let started = Instant::now();
    let daemon = scene.start();
    // The port's state is locked for as long as it writes.
    wait_until("the consensus to be read", 120, || scene.tor.count("GETINFO dir/status-vote") > 0);
    assert!(started.elapsed() > Duration::from_secs(45));
    scene.tor.state().bytes_per_second = None;
    scene.await_published();
    daemon.assert_logged("connected to tor", 1);
}

/// With this seed tor is silent on the first fetch and fails some uploads. It is silent on no upload, which would
/// add the 45 s that the daemon waits for one. The modelled network covers that case.
const SEED_WITH_LOSSES: u64 = 97_291;

#[test]
fn publishes_through_a_slow_tor_that_loses_requests() {
    let scene = Scene::new(1);
    scene.tor.slow_down(Profile::Harsh, SEED_WITH_LOSSES);
    let started = Instant::now();
    let daemon = scene.start();
    wait_until("every HSDir to hold the descriptor", 300, || {
        scene.tor.state().published(&scene.key.address).is_some()
    });
    assert!(
        started.elapsed() >= Duration::from_secs(4),
        "a fetch and an upload take two seconds each, at least"
    );
    scene.await_published();
    daemon.await_log("published", 2, 30);

    let counts = scene.tor.state().circuits.counts;
    assert!(counts.silent > 0, "{counts:?}");
    assert!(counts.failed > 0, "{counts:?}");
    assert!(scene.tor.count("HSFETCH") > 1, "the lost fetch is made again");
    assert!(scene.tor.count("+HSPOST") > 2, "the failed uploads are made again");
}

#[test]
fn waits_for_a_tor_that_is_not_up_and_then_not_bootstrapped() {
    let scene = Scene::without_tor(100, 2);
    let daemon = scene.start();
    daemon.await_log("waiting for tor: no control port at", 1, 30);
    scene.tor.script(|line| match line {
        "GETINFO status/enough-dir-info" => Some(format!("250-status/enough-dir-info=0\r\n{OK}")),
        "GETINFO status/bootstrap-phase" => {
            Some(format!("250-x=NOTICE BOOTSTRAP PROGRESS=25 SUMMARY=\"Asking\"\r\n{OK}"))
        }
        _ => line.contains("consensus").then(|| "551 No consensus available\r\n".to_owned()),
    });
    scene.tor.listen();
    wait_until("several polls", 30, || scene.tor.count("GETINFO status/bootstrap-phase") >= 3);
    daemon.assert_logged("bootstrap: 25%, Asking", 1);
    assert_eq!(scene.tor.count("HSFETCH"), 0);
    scene.tor.script(|_| None);
    scene.await_published();
    daemon.assert_logged("waiting for tor: ", 1);
}

#[test]
fn an_hsdir_whose_microdescriptor_comes_late_gets_its_copy() {
    let scene = Scene::new(2);
    let late = scene.responsible()[0];
    scene.tor.state().late.insert(late);
    let daemon = scene.start();
    daemon.await_log("on 8 of 8 HSDirs", 2, 30);
    assert!(scene.tor.state().published(&scene.key.address).is_none());
    scene.tor.state().late.clear();
    scene.await_published();
}

#[test]
fn reconnects_goes_on_publishing_and_keeps_the_directory() {
    let scene = Scene::new(2);
    let daemon = scene.start();
    scene.await_published();
    scene.tor.state().disconnect();
    daemon.await_log("lost the connection to tor", 1, 30);
    scene.install.set_on("web1", "drain: true");
    scene.await_only(&[1]);
    assert_eq!(scene.backend_fetches(), 2);
    assert_eq!(scene.tor.count("GETINFO dir/"), 1);
    assert_eq!(scene.tor.count("GETINFO md/"), 1);
}

#[test]
fn bad_replies_and_descriptors_are_skipped() {
    let scene = Scene::new(1);
    let address = scene.backends[0].address().bare();
    let mut seen = Vec::new();
    scene.tor.script(move |line| {
        let kind = line.split([' ', '/']).take(if line.starts_with("GETINFO") { 2 } else { 1 }).collect::<String>();
        let is_for_the_frontend = kind == "HSFETCH" && !line.contains(&address);
        if is_for_the_frontend {
            return None;
        }
        seen.push(kind.clone());
        match (kind.as_str(), seen.iter().filter(|earlier| **earlier == kind).count()) {
            ("GETINFOdir", 1) => Some(format!("250+x=\r\n{}{OK}", block("network-status-version 3 microdesc\n"))),
            ("GETINFOmd", 1) => Some(format!("250+md/id/0=\r\n{}{OK}", block("onion-key\nid ed25519 !\n"))),
            ("HSFETCH", 1) => {
                let hsdir = line.split_once('=').unwrap().1;
                let text = block("hs-descriptor 3\n\x1b[2J\n");
                Some(format!("junk\r\n650 HS_DESC\r\n650 ?\r\n{OK}650+HS_DESC_CONTENT {address} x ${hsdir}\r\n{text}650 OK\r\n"))
            }
            ("HSFETCH", 2) => Some("552 Server not found\r\n".to_owned()),
            ("+HSPOST", 1) => Some("554 Invalid descriptor\r\n".to_owned()),
            ("+HSPOST", 2) => Some("552 Server not found\r\n".to_owned()),
            _ => None,
        }
    });
    let mut daemon = scene.start();
    scene.await_published();
    scene.tor.state().emit(OK);
    for text in
        ["skipped the consensus", "skipped a line", "skipped the answer of HSDir", "answers no command"]
    {
        daemon.await_log(text, 1, 30);
    }
    assert!(daemon.is_running());
    assert!(!daemon.log().contains("lost the connection"));
}

#[test]
fn a_dozing_tor_is_roused_even_with_nothing_to_fetch() {
    let scene = Scene::new(0);
    scene.tor.script(|line| (line == "GETINFO dormant").then(|| format!("250-dormant=1\r\n{OK}")));
    let daemon = scene.start();
    daemon.await_log("has no backends", 1, 30);
    scene.tor.state().vote();
    wait_until("a fetch", 30, || scene.tor.count("HSFETCH") > 0);
}

#[test]
fn a_file_that_the_control_port_names_is_never_sent_to_it() {
    let scene = Scene::new(1);
    let cookie = scene.install.path("cookie");
    write_private(&cookie, &[0xab; 32]);
    let offer = |methods: &str| {
        let info = protocol_info(&format!("METHODS={methods} COOKIEFILE={cookie:?}"));
        let false_proof = format!("250 AUTHCHALLENGE SERVERHASH={0} SERVERNONCE={0}\r\n", "00".repeat(32));
        scene.tor.script(move |line| match line.split(' ').next() {
            Some("PROTOCOLINFO") => Some(info.clone()),
            Some("AUTHCHALLENGE") => Some(false_proof.clone()),
            _ => None,
        });
    };
    offer("COOKIE,SAFECOOKIE");
    let mut daemon = scene.start();
    assert_eq!(daemon.exit_status().code(), Some(1));
    assert_eq!(scene.tor.count("AUTHENTICATE"), 0);
    assert!(daemon.log().contains("is not this tor's"));

    offer("COOKIE");
    let mut daemon = scene.start();
    daemon.await_log("does not offer SAFECOOKIE", 1, 30);
    assert_eq!(daemon.exit_status().code(), Some(1));
    assert_eq!(scene.tor.count("AUTHENTICATE"), 0);
}

#[test]
fn sigterm_and_sigint_exit_zero_with_or_without_tor() {
    for (signal, scene, sign) in
        [(Signal::TERM, Scene::new(1), "published"), (Signal::INT, Scene::without_tor(10, 1), "waiting")]
    {
        let mut daemon = scene.start();
        daemon.await_log(sign, 1, 30);
        daemon.signal(signal);
        assert_eq!(daemon.exit_status().code(), Some(0));
    }
}

#[test]
fn onionbalances_flags_and_variables_work() {
    let logged = |args: &str, variables: &[(&str, &str)]| {
        let scene = Scene::new(1);
        std::fs::rename(scene.install.path("config.yaml"), scene.install.path("other")).unwrap();
        let mut command = scene.install.command();
        command.env("ONIONBALANCE_TOR_CONTROL_SOCKET", scene.tor.socket()).envs(variables.iter().copied());
        let mut daemon = scene.install.spawn(command.args(["-p", "0"]).args(args.split(' ')));
        scene.await_published();
        daemon.signal(Signal::TERM);
        assert!(daemon.exit_status().success());
        ["DEBUG", "INFO", "WARN"].map(|level| daemon.log().contains(level))
    };
    let config = ("ONIONBALANCE_CONFIG", "other");
    assert_eq!(logged("-c other --hs-version v3 -i localhost", &[]), [false, true, false]);
    assert_eq!(logged("--conf=other -v error -v DeBuG", &[]), [true, true, false]);
    assert_eq!(logged("--verbosity WARNING --is-testnet", &[config]), [false, false, true]);
    assert_eq!(logged("--is-testnet", &[config, ("ONIONBALANCE_LOG_LEVEL", "Critical")]), [false; 3]);
    assert_eq!(
        logged("-cother -vinfo", &[("ONIONBALANCE_CONFIG", "none"), ("ONIONBALANCE_LOG_LEVEL", "error")]),
        [false, true, false]
    );
}
