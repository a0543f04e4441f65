//! Restricted discovery, of the frontend and of a backend, with real tor as the client.

use std::fs;
use std::os::unix::fs::MetadataExt;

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
    let tor = network.start("balancer", "");
    let daemon = install.start(&tor.socket());
    daemon.await_log("no `client-key` is given", 1, 300);
    install.set_on("web1", "client-key: balancer.auth_private");
    wait_until("its check to pass", 180, || {
        install.status()["services"][0]["instances"][0]["check"] == "passing"
    });
    install.await_confirmed(|service| service["instances"][0]["obConfig"] == "right");
    let listener = tor.socket().with_added_extension("socks");
    let mut controller = tor.controller();
    assert_eq!(controller.info("net/listeners/socks").unwrap(), format!("\"unix:{}\"", listener.display()));
    assert_eq!(fs::metadata(listener).unwrap().mode() & 0o077, 0);

    network.client_with(&leaving).reach_all(&key.address, &sites);
    network.assert_shut_out("", key.address);
    network.assert_shut_out("", sites[0].address);

    fs::remove_file(install.path("members/leaving.auth")).unwrap();
    install.await_confirmed(|service| service["authorizedClients"] == 1);
    network.assert_shut_out(&leaving, key.address);
    network.client_with(&staying).reach_all(&key.address, &sites);
    assert!(!daemon.log().contains("can still visit"));

    // Now every user of the machine can go through the daemon's tor.
    controller.command("SETCONF SocksPort=auto");
    daemon.await_log("other users can reach one of tor's listeners", 1, 120);
    let socket = tor.socket();
    let (_, output) = install.run(&["check", "--live", "-p", "0", "-s", socket.to_str().unwrap()]);
    assert!(output.contains("other users can reach"), "{output}");
    for address in [sites[0].address, key.address] {
        assert!(web::visit(tor.socks_port(), &address.to_string()).is_err(), "a local user got the page");
    }
}
