//! Keys, control ports and limits as operators have them, with real tor as the judge.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use curve25519_dalek::Scalar;
use data_encoding::BASE64;
use onionbraid::crypto::{ClientKey, IdentityKey};

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat, write_private};
use crate::support::network::{Network, RELAYS};
use crate::support::{wait_until, web};

pub fn a_key_of_add_onion_has_the_address_that_tor_gives_it(network: &Network) {
    let tor = network.start("keys", "DisableNetwork 1");
    let mut controller = tor.controller();
    let install = Install::empty();
    install.write("config.yaml", "services: [{key: key, instances: []}]");
    let assert_same_address = |reply: &[String], file: &str| {
        let id = reply[0].strip_prefix("250-ServiceID=").unwrap_or_else(|| panic!("{reply:?}"));
        write_private(&install.path("key"), file.as_bytes());
        let (code, said) = install.run(&["check"]);
        assert!(code == 0 && said.contains(&format!("service {id}.onion")), "{id} in {said}");
    };

    let reply = controller.command("ADD_ONION NEW:ED25519-V3 Port=80").lines;
    assert_same_address(&reply, reply[1].strip_prefix("250-PrivateKey=").unwrap());
    assert_same_address(&reply, &reply.join("\r\n"));

    let as_in_arti = [Scalar::from_bytes_mod_order(rand::random()).to_bytes(), rand::random()];
    let seed = rand::random();
    let misplaced_seed = [seed, *IdentityKey::from_seed(&seed).address().as_bytes()];
    for halves in [as_in_arti, misplaced_seed] {
        let blob = format!("ED25519-V3:{}", BASE64.encode(&halves.concat()));
        assert_same_address(&controller.command(&format!("ADD_ONION {blob} Port=80")).lines, &blob);
    }
}

pub fn control_port_auto_is_followed_across_a_restart(network: &Network) {
    let install = Install::new(&[(&KeyFile::new(KeyFormat::Pem), &[])]);
    let file = install.path("ports");
    let daemon = install.start(&file);
    let torrc =
        format!("CookieAuthentication 1\nControlPort auto\nControlPortWriteToFile {}", file.display());
    let mut tor = network.start("auto", &torrc);
    // With no socket among its listeners, only the port leads to it.
    let settings = fs::read_to_string(tor.dir.join("torrc")).unwrap();
    fs::write(tor.dir.join("torrc"), settings.replace("ControlSocket", "#")).unwrap();
    for _ in 0..2 {
        let connections = daemon.log().matches(" at 127.0.0.1:").count();
        tor.restart();
        wait_until("a connection to the new port", 60, || {
            let ports = fs::read_to_string(&file).unwrap_or_default();
            let log = daemon.log();
            log.matches(" at 127.0.0.1:").count() > connections
                && ports.strip_prefix("PORT=").is_some_and(|address| {
                    log.lines()
                        .any(|line| line.contains("connected to tor") && line.ends_with(address.trim()))
                })
        });
    }
}

/// tor restricts the backend with the same file as the daemon does the frontend, and one secret key opens both.
pub fn a_client_file_with_spare_bits_means_the_same_to_tor(network: &Network) {
    let key = KeyFile::new(KeyFormat::Pem);
    let sites = [network.site("web1", &[key.address])];
    let install = Install::new(&[(&key, &[sites[0].address])]);
    let client = ClientKey::generate(&mut rand::rng());
    let mut public = client.id().file_text().trim_end().to_owned();
    let with_spare_bits = if public.pop() == Some('A') { 'P' } else { '7' };
    public.push(with_spare_bits);

    install.write("members/a.auth", &public);
    install.set("authorized-clients: members");
    let backends_clients = network.folder("clients");
    fs::write(backends_clients.join("a.auth"), &public).unwrap();
    fs::rename(backends_clients, sites[0].dir.join("authorized_clients")).unwrap();
    let _host = network.host(&sites);
    let tor = network.start("balancer", "");
    let daemon = install.start(&tor.socket());
    daemon.await_log("no `client-key` is given", 1, 300);
    write_private(&install.path("secret"), client.file_text(&sites[0].address.bare()).as_bytes());
    install.set_on("web1", "client-key: secret");

    let keys = network.folder("keys");
    write_private(&keys.join("a.auth_private"), client.file_text(&key.address.bare()).as_bytes());
    network.client_with(&format!("ClientOnionAuthDir {}", keys.display())).reach_all(&key.address, &sites);
}

pub fn use_microdescriptors_0_is_named(network: &Network) {
    let install = Install::new(&[(&KeyFile::new(KeyFormat::Pem), &[])]);
    for extra in ["", "FetchUselessDescriptors 1"] {
        let tor = network.start("full-descriptors", &format!("UseMicrodescriptors 0\n{extra}"));
        install.start(&tor.socket()).await_log("remove `UseMicrodescriptors 0`", 1, 180);
    }
}

pub fn every_hsdir_is_found_through_a_filter_that_allows_only_md_all(network: &Network) {
    let tor = network.client();
    let socket = tor.socket();
    let port = web::server(move |daemon| {
        let mut to_tor = UnixStream::connect(&socket).unwrap();
        let mut from_tor = to_tor.try_clone().unwrap();
        let mut to_daemon = daemon.try_clone().unwrap();
        std::thread::spawn(move || io::copy(&mut from_tor, &mut to_daemon));
        for line in BufReader::new(daemon).lines().map_while(Result::ok) {
            // tor answers a command that it does not have with 510, as a filter does.
            _ = write!(to_tor, "{}\r\n", if line.contains("md/id/") { "FILTERED" } else { &line });
        }
    });
    let install = Install::empty();
    install.write("config.yaml", "services: []");
    wait_until("a ring of every relay", 120, || {
        let (_, said) = install.run(&["check", "--live", "-s", "", "-p", &port.to_string()]);
        said.contains(&format!("tor knows {RELAYS} HSDirs"))
    });
}
