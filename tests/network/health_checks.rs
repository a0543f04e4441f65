//! Health checks through real tor.

use std::io::{self, Write};
use std::time::Instant;

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::{Network, await_listed};
use crate::support::process::free_port;
use crate::support::wait_until;
use crate::support::web::{OpensslServer, server};

/// With the default timing, and a tor that has no SOCKS listener.
pub fn a_killed_tor_and_a_stopped_application_leave_and_come_back(network: &Network) {
    let key = KeyFile::new(KeyFormat::Pem);
    let sites = ["web1", "web2", "web3"].map(|name| network.site(name, &[key.address]));
    let mut doomed = network.host(&sites[..1]);
    let _host = network.host(&sites[1..]);
    let mut tor = network.start("balancer", "");
    let client = network.client();
    let install = Install::new(&[(&key, &sites.each_ref().map(|site| site.address))]);
    install.set("health-check: {path: /}");
    let daemon = install.start(&tor.socket());
    let all_pass = || install.status().to_string().matches(r#""check":"passing""#).count() == 3;
    wait_until("every check to pass", 300, all_pass);
    await_listed(&client, &key.address, &sites);
    assert_eq!(
        tor.controller().info("net/listeners/socks").unwrap(),
        format!("\"unix:{}.socks\"", tor.socket().display())
    );

    doomed.process.kill();
    sites[1].app.stop();
    let start = Instant::now();
    wait_until("both to fail", 120, || install.states() == "unhealthy unhealthy up");
    eprintln!("a killed tor and a stopped application were found out in {:.1?}", start.elapsed());
    await_listed(&client, &key.address, &sites[2..]);

    // The listener goes with the tor that it was opened on.
    tor.restart();
    daemon.await_log("for health checks", 2, 120);
    doomed.restart();
    sites[1].app.start();
    wait_until("every check to pass again", 300, all_pass);
    await_listed(&client, &key.address, &sites);
    client.reach_all(&key.address, &sites);
}

/// One service of one backend, checked through a tor that has `torrc`.
fn assert_checks_are_impossible(network: &Network, torrc: &str, cause: &str) {
    let key = KeyFile::new(KeyFormat::Pem);
    let sites = [network.site("web1", &[key.address])];
    let _host = network.host(&sites);
    let tor = network.start("balancer", torrc);
    let install = Install::new(&[(&key, &[sites[0].address])]);
    install.set("health-check: {interval: 2s}");
    let daemon = install.start(&tor.socket());
    daemon.await_log(cause, 1, 300);
    install.await_confirmed(|service| service["instances"][0]["state"] == "up");
    let (code, table) = install.run(&["status"]);
    assert!(code == 1 && table.contains(cause), "{table}");
    assert!(!daemon.log().contains("fails its health check"));
}

pub fn a_socks_policy_that_rejects_the_daemon_is_named(network: &Network) {
    assert_checks_are_impossible(network, "SocksPort auto\nSocksPolicy reject *", "`SocksPolicy`");
}

pub fn a_socks_port_without_onion_traffic_is_named(network: &Network) {
    assert_checks_are_impossible(network, "SocksPort auto NoOnionTraffic", "`NoOnionTraffic`");
}

pub fn single_onion_mode_is_named(network: &Network) {
    let torrc = "HiddenServiceSingleHopMode 1\nHiddenServiceNonAnonymousMode 1";
    assert_checks_are_impossible(network, torrc, "single-onion mode");
}

fn await_passing(install: &Install, backends: usize) {
    wait_until("every check to pass", 300, || {
        install.status().to_string().matches(r#""check":"passing""#).count() == backends
    });
}

/// The second backend has plain HTTP behind that port.
pub fn an_https_site_is_checked_on_port_443(network: &Network) {
    let key = KeyFile::new(KeyFormat::Pem);
    let https = OpensslServer::start("rsa:2048", "");
    let plain = server(|mut stream| {
        _ = stream.write_all(b"HTTP/1.0 400 Bad Request\r\n\r\n");
        _ = io::copy(&mut stream, &mut io::sink());
    });
    let mut sites = ["web1", "web2"].map(|name| network.site(name, &[key.address]));
    for (site, port) in sites.iter_mut().zip([https.port, plain]) {
        site.torrc += &format!("HiddenServicePort 443 127.0.0.1:{port}\n");
    }
    let _host = network.host(&sites);
    let tor = network.start("balancer", "");
    let client = network.client();
    let install = Install::new(&[(&key, &sites.each_ref().map(|site| site.address))]);
    install.set("health-check: {tls: true, expect-status: 200, expect-body: Ciphers supported}");
    let daemon = install.start(&tor.socket());
    await_passing(&install, 1);
    daemon.await_log("expected TLS, but it answers in another protocol", 1, 300);
    daemon.await_log("answers visitors of", 1, 300);
    await_listed(&client, &key.address, &sites[..1]);
}

/// The balancer's first listener is useless, so this also shows that the second is found.
pub fn a_backend_that_keeps_its_circuits_and_takes_no_new_visitors_leaves(network: &Network) {
    let key = KeyFile::new(KeyFormat::Pem);
    let sites = ["web1", "web2"].map(|name| network.site(name, &[key.address]));
    let closed = network.host(&sites[..1]);
    let _host = network.host(&sites[1..]);
    let listeners = format!("SocksPort {} NoOnionTraffic\nSocksPort {}", free_port(), free_port());
    let tor = network.start("balancer", &listeners);
    let install = Install::new(&[(&key, &sites.each_ref().map(|site| site.address))]);
    install.set("health-check: {path: /}");
    let _daemon = install.start(&tor.socket());
    await_passing(&install, 2);

    // With no relay for its second hop, tor builds no circuit to a rendezvous point. Those that it has stay open.
    let reply = closed.controller().command("SETCONF HSLayer2Nodes=0123456789ABCDEF0123456789ABCDEF01234567");
    assert!(reply.line.starts_with("250"), "{}", reply.line);
    let start = Instant::now();
    wait_until("the first backend to fail", 420, || install.states() == "unhealthy up");
    eprintln!("a backend that takes no new visitors was found out in {:.1?}", start.elapsed());
}

/// A rendezvous circuit may stall when it reaches `MaxCircuitDirtiness`.
pub fn healthy_backends_stay_though_their_circuits_are_retired_every_30_s(network: &Network) {
    let key = KeyFile::new(KeyFormat::Pem);
    let sites = ["web1", "web2", "web3"].map(|name| network.site(name, &[key.address]));
    let torrc: String = sites.iter().map(|site| site.torrc.as_str()).collect();
    let _host = network.start("backend", &format!("{torrc}MaxCircuitDirtiness 30"));
    let tor = network.start("balancer", "MaxCircuitDirtiness 30");
    let install = Install::new(&[(&key, &sites.each_ref().map(|site| site.address))]);
    install.set("health-check: {path: /}");
    let (daemon, http) = install.start_listening(&tor.socket());
    await_passing(&install, 3);
    let evictions = || daemon.log().matches("fails its health check").count();
    let evictions_while_starting = evictions();
    let passes = || http.metric("probes_total", "ok");
    let enough = passes() + 90.0;
    wait_until("90 more passes", 600, || passes() >= enough || evictions() > evictions_while_starting);
    assert_eq!(evictions(), evictions_while_starting);
}

/// Its next regular lookup is at least eight minutes away.
pub fn a_passing_backend_that_restarts_is_soon_listed_with_its_new_points(network: &Network) {
    let key = KeyFile::new(KeyFormat::Pem);
    let sites = [network.site("web1", &[key.address])];
    let mut host = network.host(&sites);
    let tor = network.start("balancer", "");
    let client = network.client();
    let install = Install::new(&[(&key, &[sites[0].address])]);
    install.set("health-check: {path: /}");
    let _daemon = install.start(&tor.socket());
    await_passing(&install, 1);
    await_listed(&client, &key.address, &sites);
    let old_points = client.descriptor(&sites[0].address).listing.points;

    host.restart();
    wait_until("the backend's new descriptor", 180, || {
        client.descriptor(&sites[0].address).listing.points.iter().all(|point| !old_points.contains(point))
    });
    let start = Instant::now();
    await_listed(&client, &key.address, &sites);
    eprintln!(
        "a restarted backend's new points were listed {:.1?} after it had published them",
        start.elapsed()
    );
}
