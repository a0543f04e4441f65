//! Health checks through real tor.

use std::time::Instant;

use crate::availability::await_listed;
use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;
use crate::support::wait_until;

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
    assert_eq!(tor.controller().info("net/listeners/socks").unwrap().matches("127.0.0.1:").count(), 1);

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
