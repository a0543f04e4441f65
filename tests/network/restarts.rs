//! A restart of the daemon, as a stream of new visitors sees it.

use std::collections::BTreeSet;
use std::thread::{scope, sleep};
use std::time::Duration;

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::{Network, await_listed};
use crate::support::{wait_until, web};

const VISITORS: usize = 24;
const BETWEEN_VISITORS: Duration = Duration::from_secs(2);

/// The second daemon has another folder and another tor, as after a move to another machine.
pub fn no_visitor_is_lost_and_dead_backends_stay_out(network: &Network) {
    let key = KeyFile::new(KeyFormat::Pem);
    let sites = ["web1", "web2", "web3"].map(|name| network.site(name, &[key.address]));
    let _survivor = network.host(&sites[..1]);
    let mut doomed = network.host(&sites[1..]);
    let [old_tor, new_tor] = ["balancer"; 2].map(|role| network.start(role, ""));
    let [old_install, new_install] = [(); 2].map(|()| {
        let install = Install::new(&[(&key, &sites.each_ref().map(|site| site.address))]);
        install.set("health-check: {path: /}");
        install
    });
    let mut old_daemon = old_install.start(&old_tor.socket());
    let observer = network.client();
    wait_until("every backend to be up", 400, || old_install.states() == "up up up");
    await_listed(&observer, &key.address, &sites);

    doomed.process.kill();
    wait_until("two to fail", 120, || old_install.states() == "up unhealthy unhealthy");
    old_install.await_confirmed(|service| service["instances"][0]["share"] == 1.0);
    new_tor.await_bootstrap();

    scope(|threads| {
        let mut visits = Vec::new();
        let mut new_daemon = None;
        for number in 0..VISITORS {
            if number == 2 {
                old_daemon.kill();
            } else if number == 4 {
                new_daemon = Some(new_install.start(&new_tor.socket()));
            }
            // Each is a tor that has never seen a descriptor, and tries only once.
            visits.push(threads.spawn(|| {
                let visitor = network.client();
                web::visit_within(90, visitor.socks_port(), &key.address.to_string())
                    .map_err(|it| it.to_string())
            }));
            sleep(BETWEEN_VISITORS);
        }
        let pages: BTreeSet<_> = visits.into_iter().map(|visit| visit.join().unwrap()).collect();
        assert_eq!(pages, [Ok("web1".to_owned())].into());

        wait_until("the new daemon's verdicts", 120, || new_install.states() == "up unhealthy unhealthy");
        new_install.await_confirmed(|service| service["reachable"] == "yes");
        let log = new_daemon.unwrap().log();
        let mut rounds = log.lines().filter(|line| line.contains("published for period"));
        assert!(rounds.clone().count() > 0 && rounds.all(|line| line.contains("(backends: 1,")), "{log}");
    });
}
