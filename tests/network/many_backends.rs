//! More backends than one descriptor holds, and backends that are replaced while clients come.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::{Network, Site, await_listed, reach_all};
use crate::support::{wait_until, web};

pub fn forty_backends_are_all_reached(network: &Network) {
    let key = KeyFile::new(KeyFormat::Pem);
    // A young network's backends favour a few relays, and a relay has only six places: one in each descriptor.
    let with_seven_points =
        |site: Site| Site { torrc: site.torrc + "HiddenServiceNumIntroductionPoints 7\n", ..site };
    let sites: Vec<_> = (1..=40)
        .map(|number| with_seven_points(network.site(&format!("web{number}"), &[key.address])))
        .collect();
    let tor = network.start("balancer", "");
    tor.await_bootstrap();
    // One tor that starts all forty at once chokes on its own circuits, and never uploads for some.
    let mut hosts = Vec::new();
    for sites in sites.chunks(3) {
        hosts.push(network.host(sites));
        for site in sites {
            tor.await_descriptor(&site.address);
        }
    }
    let install = Install::new(&[(&key, &Vec::from_iter(sites.iter().map(|site| site.address)))]);
    let _daemon = install.start(&tor.socket());
    install.await_confirmed(|service| {
        service["descriptors"] == 6 && (0..40).all(|index| service["instances"][index]["share"] != 0.0)
    });
    let clients = [(); 3].map(|()| network.client());
    // The revision counter is the only part whose length varies.
    let size_without_revision = |text: String| -> usize {
        text.lines().filter(|line| !line.starts_with("revision-counter ")).map(str::len).sum()
    };
    let plain_size = size_without_revision(clients[0].await_descriptor(&sites[0].address));
    for client in &clients {
        assert_eq!(size_without_revision(client.await_descriptor(&key.address)), plain_size);
    }
    assert_eq!(reach_all(&clients.each_ref(), &key.address, &sites).len(), 40);
}

/// Each visit is the first and only try of a tor that has just started.
pub fn new_clients_are_served_while_every_backend_is_replaced(network: &Network) {
    let key = KeyFile::new(KeyFormat::Pem);
    let old = ["old1", "old2"].map(|name| network.site(name, &[key.address]));
    let new = ["new1", "new2"].map(|name| network.site(name, &[key.address]));
    let mut hosts = old.each_ref().map(|site| network.host(std::slice::from_ref(site)));
    let tor = network.start("balancer", "");
    let watcher = network.client();
    let mut sites = old.to_vec();
    let install = Install::new(&[(&key, &old.each_ref().map(|site| site.address))]);
    let _daemon = install.start(&tor.socket());
    await_listed(&watcher, &key.address, &sites);
    install.await_confirmed(|_| true);

    let served = AtomicUsize::new(0);
    let await_visits = |count| {
        let goal = served.load(Ordering::Relaxed) + count;
        wait_until("more visits", 300, || served.load(Ordering::Relaxed) >= goal);
    };
    std::thread::scope(|scope| {
        let operator = scope.spawn(|| {
            for (index, (old, new)) in old.iter().zip(&new).enumerate() {
                let host = network.host(std::slice::from_ref(new));
                install.edit("  instances:\n", &format!("  instances:\n  - {}\n", new.address));
                sites.push(new.clone());
                await_listed(&watcher, &key.address, &sites);

                let name = format!("web{}", index + 1);
                install.set_on(&name, "drain: true");
                sites.remove(0);
                await_listed(&watcher, &key.address, &sites);
                install.await_confirmed(|_| true);
                // The visit under way may have fetched before the drain.
                await_visits(1);
                hosts[index] = host;
                install
                    .edit(&format!("  - address: {}\n    name: {name}\n    drain: true\n", old.address), "");
                await_visits(2);
            }
        });
        let mut last = String::new();
        while !operator.is_finished() {
            let client = network.client();
            last = web::visit_within(120, client.socks_port(), &key.address.to_string()).unwrap();
            served.fetch_add(1, Ordering::Relaxed);
        }
        assert!(last.starts_with("new"), "{last}");
    });
}
