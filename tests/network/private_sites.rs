//! A private or withdrawn site stays so, whatever its files have lost. A real client with no key is the judge.

use std::fs;

use onionbraid::crypto::ClientKey;
use serde_json::Value;

use crate::availability::Fleet;
use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;
use crate::support::{wait_until, web};

fn with_condition(name: &str) -> impl Fn(&Value) -> bool {
    move |service| service["conditions"].as_array().is_some_and(|all| all.contains(&name.into()))
}

pub fn one_that_loses_its_clients_is_closed_here_and_after_a_move_until_it_is_declared_public(
    network: &Network,
) {
    let key = KeyFile::new(KeyFormat::Pem);
    let fleet = Fleet::start(network, 1, &[key.address]);
    let [install, moved] = [(); 2].map(|()| Install::new(&[(&key, &fleet.addresses())]));
    install.write("members/editor.auth", &ClientKey::generate(&mut rand::rng()).id().file_text());
    install.set("authorized-clients: members");
    let mut daemon = install.start(&fleet.tor.socket());
    install.await_confirmed(|service| service["authorizedClients"] == 1);

    install.edit("  authorized-clients: members\n", "");
    install.await_confirmed(with_condition("closed"));
    network.assert_shut_out("", key.address);

    daemon.kill();
    let _daemon = moved.start(&fleet.tor.socket());
    moved.await_confirmed(with_condition("closed"));
    network.assert_shut_out("", key.address);

    moved.set("public: true");
    moved.await_confirmed(|service| service["authorizedClients"].is_null());
    network.client().reach_all(&key.address, &fleet.sites);
}

pub fn a_plain_tors_private_site_stays_private_however_its_key_is_taken_over(network: &Network) {
    let old = network.site("old", &[]);
    let client = ClientKey::generate(&mut rand::rng());
    let (clients, keys) = (network.folder("clients"), network.folder("keys"));
    fs::write(clients.join("editor.auth"), client.id().file_text()).unwrap();
    fs::rename(clients, old.dir.join("authorized_clients")).unwrap();
    fs::write(keys.join("editor.auth_private"), client.file_text(&old.address.bare())).unwrap();
    let member = format!("ClientOnionAuthDir {}", keys.display());
    let mut old_tor = network.host(std::slice::from_ref(&old));
    let fleet = Fleet::start(network, 1, &[old.address]);
    network.client_with(&member).reach_all(&old.address, std::slice::from_ref(&old));
    old_tor.process.kill();

    let (folder, backend) = (old.dir.to_str().unwrap(), fleet.sites[0].address.to_string());
    let install = Install::empty();
    let take_over = |key: &str| {
        let services = format!("services: [{{key: {key}, instances: [{backend}]}}]");
        install.write("config.yaml", &format!("status-socket-location: status\n{services}"));
        install.start(&fleet.tor.socket())
    };
    let assert_for_members = || {
        install.await_confirmed(|service| service["authorizedClients"] == 1);
        network.assert_shut_out("", old.address);
        network.client_with(&member).reach_all(&old.address, &fleet.sites);
    };

    fs::copy(old.dir.join("hs_ed25519_secret_key"), install.path("old.key")).unwrap();
    let mut daemon = take_over("old.key");
    install.await_confirmed(with_condition("closed"));
    network.assert_shut_out("", old.address);
    daemon.kill();

    let mut daemon = take_over(folder);
    assert_for_members();
    daemon.kill();

    fs::remove_file(install.path("config.yaml")).unwrap();
    assert_eq!(install.run(&["init", "--key", folder, "--output", ".", &backend]).0, 0);
    install.edit("services:", "status-socket-location: status\nservices:");
    let _daemon = install.start(&fleet.tor.socket());
    assert_for_members();
}

pub fn a_backend_that_comes_to_serve_a_private_site_too_is_unlisted_for_the_public_one(network: &Network) {
    let [private, public] = [(); 2].map(|()| KeyFile::new(KeyFormat::Pem));
    let fleet = Fleet::start(network, 1, &[private.address, public.address]);
    let install = Install::new(&[(&private, &[]), (&public, &fleet.addresses())]);
    install.write("members/editor.auth", &ClientKey::generate(&mut rand::rng()).id().file_text());
    install.write("list", "# none yet");
    install.set("authorized-clients: members\n  instances-from: list");
    let _daemon = install.start(&fleet.tor.socket());
    network.client().reach_all(&public.address, &fleet.sites);

    install.write("list", &fleet.sites[0].address.to_string());
    let mut controller = fleet.tor.controller();
    wait_until("every HSDir to have replaced the descriptor", 180, || {
        let served = network
            .fingerprints()
            .into_iter()
            .filter_map(|relay| controller.fetch(&public.address.bare(), Some(&relay)));
        let empty = served.filter_map(|text| fleet.tor.read_descriptor(&public.address, &text));
        empty.filter(|descriptor| descriptor.listing.points.is_empty()).count() == 8
    });
    assert_lists_nothing(network, &public);
}

pub fn a_withdrawn_one_stays_so_when_its_overrides_file_is_cut_short_unmounted_or_not_restored(
    network: &Network,
) {
    let key = KeyFile::new(KeyFormat::Pem);
    let address = key.address.to_string();
    let fleet = Fleet::start(network, 2, &[key.address]);
    let [install, restored] = [(); 2].map(|()| Install::new(&[(&key, &fleet.addresses())]));
    install.write("state/.keep", "");
    install.edit("services:", "overrides: state/overrides.yaml\nservices:");
    let mut daemon = install.start(&fleet.tor.socket());
    install.await_confirmed(|_| true);
    assert_eq!(install.run(&["drain", "web1"]).0, 0);
    assert_eq!(install.run(&["withdraw", &address, "--wait"]).0, 0);
    daemon.kill();

    let whole = fs::read_to_string(install.path("state/overrides.yaml")).unwrap();
    for start in ["", &whole[..whole.find("  ").unwrap()]] {
        install.write("state/overrides.yaml", start);
        assert_eq!(install.start(&fleet.tor.socket()).exit_status().code(), Some(1));
    }
    fs::remove_file(install.path("state/overrides.yaml")).unwrap();
    for install in [&install, &restored] {
        let _daemon = install.start(&fleet.tor.socket());
        install.await_confirmed(with_condition("overrides_lost"));
        assert_lists_nothing(network, &key);
    }

    let _daemon = restored.start(&fleet.tor.socket());
    restored.await_confirmed(with_condition("overrides_lost"));
    assert_eq!(restored.run(&["withdraw", &address, "--undo", "--wait"]).0, 0);
    let pages = network.client().reach_all(&key.address, &fleet.sites[1..]);
    assert_eq!(Vec::from_iter(pages.keys()), ["web2"]);
}

#[track_caller]
fn assert_lists_nothing(network: &Network, key: &KeyFile) {
    let client = network.client();
    assert_eq!(client.descriptor(&key.address).listing.points, []);
    assert!(web::visit(client.socks_port(), &key.address.to_string()).is_err(), "it got the page");
}
