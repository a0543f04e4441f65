//! Restricted discovery, of the frontend and of a backend, with real tor as the client.

use std::fs;

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::Network;
use crate::support::{wait_until, web};

/// Every key comes from `client-key`, and goes where that says.
pub fn only_authorized_clients_get_in_and_the_backend_is_hidden_too(network: &Network) {
    let key = KeyFile::new(KeyFormat::Pem);
    let sites = [network.site("web1", &[key.address])];
    let install = Install::new(&[(&key, &[sites[0].address])]);
    install.write("members/.keep", "");
    let [staying, leaving] = ["staying", "leaving"].map(|name| {
        let folder = network.folder("keys");
        assert_eq!(install.run(&["client-key", name, "--output", folder.to_str().unwrap()]).0, 0);
        fs::rename(folder.join(format!("{name}.auth")), install.path(&format!("members/{name}.auth")))
            .unwrap();
        format!("ClientOnionAuthDir {}", folder.display())
    });
    assert_eq!(install.run(&["client-key", "balancer", "--address", &sites[0].address.bare()]).0, 0);
    fs::create_dir(sites[0].dir.join("authorized_clients")).unwrap();
    fs::set_permissions(
        sites[0].dir.join("authorized_clients"),
        fs::metadata(&sites[0].dir).unwrap().permissions(),
    )
    .unwrap();
    fs::rename(install.path("balancer.auth"), sites[0].dir.join("authorized_clients/balancer.auth")).unwrap();
    install.set("authorized-clients: members");
    install.set("health-check: {path: /}");

    let _host = network.host(&sites);
    let tor = network.start("balancer", "SocksPort auto");
    tor.await_bootstrap();
    let listener = tor.socks_port();
    let daemon = install.start(&tor.socket());
    daemon.await_log("no `client-key` is given", 1, 300);
    install.set_on("web1", "client-key: balancer.auth_private");
    wait_until("its check to pass", 180, || {
        install.status()["services"][0]["instances"][0]["check"] == "passing"
    });
    assert_eq!(tor.socks_port(), listener);

    let assert_shut_out = |torrc: &str, host: &str| {
        let client = network.client_with(torrc);
        wait_until("tor to say that it cannot read the descriptor", 180, || {
            assert!(web::visit(client.socks_port(), host).is_err());
            ["Fail to decrypt descriptor", "Can't decrypt the descriptor"]
                .iter()
                .any(|words| client.process.log().contains(words))
        });
    };
    network.client_with(&leaving).reach_all(&key.address, &sites);
    assert_shut_out("", &key.address.to_string());
    assert_shut_out("", &sites[0].address.to_string());

    fs::remove_file(install.path("members/leaving.auth")).unwrap();
    install.await_confirmed(|service| service["authorizedClients"] == 1);
    assert_shut_out(&leaving, &key.address.to_string());
    network.client_with(&staying).reach_all(&key.address, &sites);
    assert!(!daemon.log().contains("can still visit"));
}
