//! A dead backend behind a backlog, on a private network of real tors.

use std::time::{Duration, Instant};

use super::observer::Observer;
use crate::support::daemon::Install;
use crate::support::delay::delaying_proxy;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;
use crate::support::wait_until;

const OTHER_SERVICES: usize = 100;
const DELAY_EACH_WAY: Duration = Duration::from_millis(150);

pub fn failover_with_and_without_a_backlog() -> String {
    let network = Network::launch();
    network.await_ready(|_| {});
    let key = KeyFile::new(KeyFormat::Pem);
    let sites = ["web1", "web2", "web3", "other1", "other2"].map(|name| network.site(name, &[key.address]));
    let _host = network.host(&sites);
    let tor = network.start("balancer", &format!("HTTPSProxy 127.0.0.1:{}", delaying_proxy(DELAY_EACH_WAY)));
    let observer = Observer::start(&network);
    let addresses = sites.each_ref().map(|site| site.address);
    for address in &addresses {
        observer.points_of(address);
    }

    let other_keys: Vec<_> = (0..OTHER_SERVICES).map(|_| KeyFile::new(KeyFormat::Pem)).collect();
    let mut services = vec![(&key, &addresses[..3])];
    services.extend(other_keys.iter().map(|key| (key, &addresses[3..])));
    let install = Install::new(&services);
    install.set("health-check: {via: direct}");
    for site in &sites[..3] {
        install.set_on(&site.name, &format!("check-address: 127.0.0.1:{}", site.app.port));
    }
    let _daemon = install.start(&tor.socket());

    let unconfirmed = || {
        let status = install.status();
        let services = status["services"].as_array().map_or(&[][..], Vec::as_slice);
        let is_confirmed =
            |service: &&serde_json::Value| (0..2).all(|index| service["periods"][index]["confirmed"] == 8);
        1 + OTHER_SERVICES - services.iter().filter(is_confirmed).count()
    };
    let time_to_unlist = |index: usize| {
        let period = observer.period();
        let points = observer.points_of(&addresses[index]);
        let is_listed = || observer.points_of(&key.address).iter().any(|point| points.contains(point));
        assert!(is_listed(), "a new time period has just begun; run it again");
        sites[index].app.stop();
        let started = Instant::now();
        wait_until("the dead backend to be unlisted", 900, || !is_listed());
        let time = started.elapsed();
        assert_eq!(observer.period(), period, "a new time period has just begun; run it again");
        time
    };

    wait_until("every HSDir to confirm", 1200, || unconfirmed() == 0);
    let alone = time_to_unlist(0);

    let config = std::fs::read_to_string(install.path("config.yaml")).unwrap();
    let address = format!("address: {}\n", addresses[3]);
    install.write("config.yaml", &config.replace(&address, &format!("{address}    drain: true\n")));
    let behind_a_backlog = time_to_unlist(1);
    format!(
        "unlisted after {alone:.1?} with no backlog, and after {behind_a_backlog:.1?} behind {OTHER_SERVICES} drains, \
         when {} services were still unconfirmed",
        unconfirmed()
    )
}
