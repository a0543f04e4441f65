//! Backends with a missing or wrong `ob_config`, which only a visit under the frontend's address can find.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use onionbraid::clock;
use onionbraid::crypto::{ClientKey, OnionAddress, TimePeriod};
use onionbraid::descriptor::DescriptorReader;

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::{Network, PERIOD, Tor, await_listed};
use crate::support::wait_until;

fn verdicts(install: &Install) -> String {
    let status = install.status();
    let instances = status["services"][0]["instances"].as_array().into_iter().flatten();
    instances.map(|instance| instance["obConfig"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn check_live(install: &Install, tor: &Tor) -> (i32, String) {
    install.run(&["check", "--live", "-p", "0", "-s", tor.socket().to_str().unwrap()])
}

fn has_line(output: &str, words: &[&str]) -> bool {
    output.lines().any(|line| words.iter().all(|word| line.contains(word)))
}

fn has_client_key(tor: &Tor, address: &OnionAddress) -> bool {
    let reply = tor.controller().command(&format!("ONION_CLIENT_AUTH_VIEW {}", address.bare()));
    reply.lines.iter().any(|line| line.contains("x25519:"))
}

pub fn a_wrong_one_is_out_within_110_s_and_back_once_mended(network: &Network) {
    let [key, other] = [KeyFormat::Pem; 2].map(KeyFile::new);
    let sites = [network.site("web1", &[key.address]), network.site("web2", &[other.address])];
    let _good_host = network.host(&sites[..1]);
    let mut wrong_host = network.host(&sites[1..]);
    let tor = network.start("balancer", "");
    let client = network.client();
    tor.await_bootstrap();
    for site in &sites {
        client.reach_all(&site.address, std::slice::from_ref(site));
    }
    let install = Install::new(&[(&key, &sites.each_ref().map(|site| site.address))]);
    install.set("health-check: {path: /}");

    let start = Instant::now();
    let daemon = install.start(&tor.socket());
    wait_until("the verdicts", 110, || verdicts(&install) == "right wrong");
    await_listed(&client, &key.address, &sites[..1]);
    let took = start.elapsed();
    eprintln!("a backend with a wrong ob_config was unlisted {took:.1?} after the start");
    assert!(took < Duration::from_secs(110));
    let (code, table) = install.run(&["status"]);
    assert!(code == 1 && has_line(&table, &["web2", "unhealthy", "ob_config"]), "{table}");
    assert!(has_line(&daemon.log(), &["WARN", "web2", "ob_config", &key.address.to_string()]));
    wait_until("the throwaway key to be gone", 60, || !has_client_key(&tor, &key.address));

    drop(daemon);
    wait_until("check --live to name ob_config", 300, || {
        let (code, output) = check_live(&install, &tor);
        assert!(
            !has_line(&output, &["FAIL", "web1"]) && !has_line(&output, &["web2", "answers under"]),
            "{output}"
        );
        // A new time period during the check leaves it without a verdict.
        let is_named = has_line(&output, &["FAIL", "web2", "ob_config"]);
        assert!(code == 1 || !is_named, "{output}");
        is_named && has_line(&output, &["ok", "web1", "answers under the service's address"])
    });

    let _daemon = install.start(&tor.socket());
    wait_until("the verdicts of the second daemon", 180, || verdicts(&install) == "right wrong");
    fs::write(sites[1].dir.join("ob_config"), format!("MasterOnionAddress {}\n", key.address)).unwrap();
    wrong_host.restart();
    wait_until("the mended backend to pass", 240, || verdicts(&install) == "right right");
    client.reach_all(&key.address, &sites);
}

/// No daemon publishes this service, so whatever a relay holds of it is the check's doing. It has a delegation for
/// a key, and no health check. Its tor has no SOCKS listener, and its backend nothing on port 80.
pub fn check_live_shows_nothing_to_visitors_and_leaves_tor_as_it_was(network: &Network) {
    let key = KeyFile::new(KeyFormat::Tor);
    let mut site = network.site("web1", &[key.address]);
    site.torrc = site.torrc.replace("HiddenServicePort 80 ", "HiddenServicePort 22 ");
    let _host = network.host(std::slice::from_ref(&site));
    let install = Install::new(&[(&key, &[site.address])]);
    install.delegate(&key, &["--periods", "4", "--period-minutes", "8"]);
    let member = Arc::new(ClientKey::generate(&mut rand::rng()));
    install.write("members/member.auth", &member.id().file_text());
    install.set("authorized-clients: members");
    let tor = network.start("balancer", "");
    let client = network.client();
    tor.await_bootstrap();

    let mut copies = Vec::new();
    let mut period = 0;
    wait_until("a check and a search of all relays within one period", 400, || {
        period = client.period();
        let output = check_live(&install, &tor).1;
        assert!(!has_line(&output, &["FAIL", "ob_config"]), "{output}");
        let mut controller = client.controller();
        let fetch = |relay: &String| controller.fetch(&key.address.bare(), Some(relay));
        copies = network.fingerprints().iter().filter_map(fetch).collect();
        let has_passed = has_line(&output, &["ok", "web1", "answers under the service's address"]);
        has_passed && client.period() == period && !copies.is_empty()
    });
    for text in copies {
        for client_key in [None, Some(member.clone())] {
            let period = TimePeriod { number: period, minutes: PERIOD / 60 };
            let reader = DescriptorReader::new(&key.address, period).with_client_key(client_key);
            assert!(reader.verify(text.as_bytes(), clock::wall()).unwrap_err().is_about_access());
        }
    }
    // A fetch of tor's own choice goes where a visitor's would.
    let visitor = network.client();
    assert_eq!(visitor.controller().fetch(&key.address.bare(), None), None);
    let output = check_live(&install, &tor).1;
    assert_eq!(
        output.lines().filter(|line| has_line(line, &["  HSDir ", "no descriptor found"])).count(),
        8,
        "{output}"
    );

    let mut controller = tor.controller();
    assert!(!has_client_key(&tor, &key.address));
    assert_eq!(controller.info(&format!("hs/client/desc/id/{}", key.address.bare())), None);
    assert_eq!(controller.info("net/listeners/socks").unwrap(), "");

    // tor forgets such a key with any SETCONF, so the listener has to be there first.
    controller.command(&format!("SETCONF SocksPort=unix:{}", tor.dir.join("socks").display()));
    let secret = member.base64();
    controller.command(&format!("ONION_CLIENT_AUTH_ADD {} x25519:{}", key.address.bare(), *secret));
    wait_until("the check to give way to the operator's key", 180, || {
        has_line(&check_live(&install, &tor).1, &["warn", "web1", "already has a client key"])
    });
    let reply = controller.command(&format!("ONION_CLIENT_AUTH_VIEW {}", key.address.bare()));
    assert!(reply.lines.iter().any(|line| line.contains(&*secret)));
}
