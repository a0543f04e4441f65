//! Two daemons that publish for one address.

use std::fs;

use onionbraid::clock;
use onionbraid::crypto::{FrontendKey, TimePeriod};
use onionbraid::descriptor::Audience;

use crate::availability::Fleet;
use crate::support::daemon::Install;
use crate::support::keys::KeyFile;
use crate::support::network::{Network, PERIOD, await_listed};
use crate::support::{synthetic, wait_until};

pub fn two_take_over_from_a_plain_tor_and_one_carries_on(network: &Network) {
    let plain = network.site("plain", &[]);
    let key =
        KeyFile { bytes: fs::read(plain.dir.join("hs_ed25519_secret_key")).unwrap(), address: plain.address };
    let mut plain_tor = network.host(std::slice::from_ref(&plain));
    let mut fleet = Fleet::start(network, 2, &[key.address]);
    let client = network.client();
    client.reach_all(&key.address, std::slice::from_ref(&plain));

    // tor's counter is ahead of ours only by chance, so its points are posted again under one that surely is.
    let listing = client.descriptor(&key.address).listing;
    let rng = &mut rand::rng();
    plain_tor.process.kill();
    let identity = FrontendKey::from_file_bytes(&key.bytes).unwrap();
    let period = TimePeriod { number: client.period(), minutes: PERIOD / 60 };
    let text = synthetic::signer(&identity, Audience::Everyone, period, clock::wall(), rng).build(
        &listing,
        1 << 50,
        rng,
    );
    let servers: String = network.fingerprints().iter().map(|relay| format!(" SERVER={relay}")).collect();
    let post =
        format!("+HSPOST{servers} HSADDRESS={}\r\n{}.", key.address.bare(), String::from_utf8(text).unwrap());
    assert_eq!(client.controller().command(&post).line, "250 OK");
    wait_until("that descriptor to be served", 120, || {
        client.descriptor(&key.address).revision == 1 << 50 || client.period() > period.number
    });

    let installs = [(); 2].map(|()| Install::new(&[(&key, &fleet.addresses())]));
    let [mut first, _second] = installs.each_ref().map(|install| {
        install.edit("services:", "refresh-interval: 3s\nservices:");
        install.start(&fleet.tor.socket())
    });
    await_listed(&client, &key.address, &fleet.sites);
    wait_until("both to count every HSDir of the current period as served", 180, || {
        installs
            .iter()
            .all(|install| install.status().to_string().contains(r#"{"confirmed":8,"current":true"#))
    });

    first.kill();
    fleet.host.restart();
    client.reach_all(&key.address, &fleet.sites);
}
