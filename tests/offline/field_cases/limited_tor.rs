//! A tor that is old, is set up for something else, or stands behind a filter.

use super::files::assert_says;
use crate::support::scene::Scene;
use crate::support::scripted::protocol_info;
use crate::support::wait_until;

const FILTERED: &str = "510 Command filtered\r\n";
const CONSENSUS: &str = "GETINFO dir/status-vote/current/consensus-microdesc";

/// Gives each command that starts in one of these ways its reply.
fn answer(scene: &Scene, replies: &[(&'static str, &str)]) {
    let replies: Vec<_> = replies.iter().map(|(start, reply)| (*start, (*reply).to_owned())).collect();
    scene.tor.script(move |line| {
        replies.iter().find(|(start, _)| line.starts_with(start)).map(|(_, reply)| reply.clone())
    });
}

/// The daemon says it once, and publishes when the limit is gone. `check --live` says it too.
#[track_caller]
fn assert_diagnosed(replies: &[(&'static str, &str)], diagnosis: &str, wrong: &str) {
    let scene = Scene::new(1);
    answer(&scene, replies);
    let daemon = scene.start();
    daemon.await_log(diagnosis, 1, 10);
    wait_until("another attempt", 30, || scene.tor.count("SETEVENTS") >= 3);
    let (code, said) =
        scene.install.run(&["check", "--live", "-p", "0", "-s", scene.tor.socket().to_str().unwrap()]);
    assert_says(&said, &[diagnosis]);
    assert!(code == 1 && !said.contains(wrong) && !said.contains("stuck"), "{said}");

    answer(&scene, &[]);
    scene.await_published();
    daemon.assert_logged(diagnosis, 1);
    daemon.assert_logged("connected to tor", 1);
    assert!(!daemon.log().contains(wrong), "{}", daemon.log());
}

#[test]
fn a_filter_that_allows_only_what_onionbalance_asks_is_enough() {
    const ALLOWED: [&str; 7] =
        ["PROTOCOLINFO", "AUTHENTICATE", "SETEVENTS", CONSENSUS, "GETINFO md/all", "HSFETCH", "+HSPOST"];
    // With this many relays the reply comes in several pieces.
    let scene = Scene::without_tor(3000, 2);
    scene
        .tor
        .script(|line| (!ALLOWED.iter().any(|start| line.starts_with(start))).then(|| FILTERED.to_owned()));
    scene.tor.listen();
    let daemon = scene.start();
    scene.await_published();
    assert_eq!((scene.tor.count("GETINFO md/id/"), scene.tor.count("GETINFO md/all")), (1, 1));
    assert!(!daemon.log().contains("WARN"), "{}", daemon.log());
}

#[test]
fn a_filter_that_allows_no_microdescriptors_is_named() {
    assert_diagnosed(&[("GETINFO md/", FILTERED)], "refuses `GETINFO md/all`", "no HSDirs");
}

#[test]
fn a_filter_that_allows_no_consensus_is_named() {
    assert_diagnosed(&[(CONSENSUS, FILTERED)], &format!("refuses `{CONSENSUS}`"), "UseMicrodescriptors");
}

#[test]
fn a_filter_that_allows_no_events_is_named() {
    assert_diagnosed(&[("SETEVENTS", FILTERED)], "refuses `SETEVENTS HS_DESC", "lost the connection");
}

#[test]
fn a_filter_that_allows_no_fetch_or_no_upload_is_named_once() {
    for command in ["HSFETCH", "+HSPOST"] {
        let scene = Scene::new(1);
        answer(&scene, &[(command, FILTERED)]);
        let daemon = scene.start();
        wait_until("several attempts", 30, || scene.tor.count(command) >= 3);
        daemon.assert_logged(&format!("refuses `{}`", command.trim_start_matches('+')), 1);
    }
}

#[test]
fn a_tor_without_the_consensus_key_is_told_the_version_it_needs() {
    let old = protocol_info("METHODS=NULL").replace("0.4.9.11", "0.4.2.7");
    let unknown = "552 Unrecognized key \"dir/status-vote/current/consensus-microdesc\"\r\n";
    assert_diagnosed(
        &[("PROTOCOLINFO", &old), (CONSENSUS, unknown)],
        "0.4.3 or later",
        "UseMicrodescriptors",
    );
}

#[test]
fn use_microdescriptors_0_is_named_with_or_without_a_consensus() {
    let option = ("GETCONF UseMicrodescriptors", "250 UseMicrodescriptors=0\r\n");
    let cure = "remove `UseMicrodescriptors 0`";
    assert_diagnosed(&[option, (CONSENSUS, "551 No consensus available\r\n")], cure, "lost the connection");

    // With `FetchUselessDescriptors 1` tor has the consensus.
    let scene = Scene::new(1);
    answer(&scene, &[option]);
    let relays = scene.tor.state().relays.all.iter().map(|relay| relay.id).collect();
    scene.tor.state().late = relays;
    let daemon = scene.start();
    daemon.await_log(cure, 1, 10);
}

#[test]
fn a_tor_that_will_not_tell_its_options_gets_the_likely_cure() {
    let scene = Scene::new(1);
    answer(&scene, &[("GETCONF", FILTERED)]);
    let relays = scene.tor.state().relays.all.iter().map(|relay| relay.id).collect();
    scene.tor.state().late = relays;
    let daemon = scene.start();
    wait_until("several polls", 30, || scene.tor.count("GETCONF UseMicrodescriptors") >= 3);
    daemon.assert_logged("remove `UseMicrodescriptors 0`", 1);
}

#[test]
fn a_consensus_that_is_a_moment_late_is_not_blamed_on_the_torrc() {
    let scene = Scene::new(1);
    let option = ("GETCONF UseMicrodescriptors", "250 UseMicrodescriptors=auto\r\n");
    answer(&scene, &[option, (CONSENSUS, "551 No consensus available\r\n")]);
    let daemon = scene.start();
    wait_until("several polls", 30, || scene.tor.count(CONSENSUS) >= 3);
    answer(&scene, &[]);
    daemon.await_log("published", 1, 30);
    assert!(!daemon.log().contains("UseMicrodescriptors"), "{}", daemon.log());
}

#[test]
fn an_unusable_cookie_is_told_of_every_way_in_that_tor_offers() {
    let scene = Scene::new(1);
    scene.install.write("foreign", &"x".repeat(32));
    let proof = format!("250 AUTHCHALLENGE SERVERHASH={0} SERVERNONCE={0}\r\n", "00".repeat(32));
    for cookie in ["absent", "foreign"] {
        for (methods, has_password) in [("SAFECOOKIE,HASHEDPASSWORD", true), ("SAFECOOKIE", false)] {
            let info = protocol_info(&format!("METHODS={methods} COOKIEFILE={cookie:?}"));
            answer(&scene, &[("PROTOCOLINFO", &info), ("AUTHCHALLENGE", &proof)]);
            let mut daemon = scene.start();
            assert_eq!(daemon.exit_status().code(), Some(1));
            assert_says(&daemon.log(), &["--tor-cookie-file"]);
            assert_eq!(daemon.log().contains("--tor-password-file"), has_password, "{}", daemon.log());
        }
    }
}

#[test]
fn a_refused_password_is_told_what_looks_wrong_with_it() {
    let scene = Scene::new(1);
    let info = protocol_info("METHODS=HASHEDPASSWORD");
    answer(&scene, &[("PROTOCOLINFO", &info), ("AUTHENTICATE", "515 Authentication failed\r\n")]);
    let hash = format!("16:{}", "AB".repeat(29));
    for (password, hint) in
        [(&hash[..], "not its hash"), ("\"hunter2\"", "quotes"), ("hunter2\n", "line end")]
    {
        let mut command = scene.install.daemon(&scene.tor.socket());
        let mut daemon = scene.install.spawn(command.env("ONIONBRAID_TOR_PASSWORD", password));
        assert_eq!(daemon.exit_status().code(), Some(1));
        assert_says(&daemon.log(), &["tor refused the password", hint]);
        assert!(!daemon.log().contains("hunter2") && !daemon.log().contains("ABAB"));
    }
}
