//! Records `fixtures/tor` from real tor. See `fixtures/README.md`.

#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use support::network::{Network, PERIOD, Tor};
use support::{in_project, wait_for, wait_until};

const CONSENSUS: &str = "dir/status-vote/current/consensus-microdesc";

fn main() {
    let out = in_project("fixtures/tor");
    let network = Network::launch();
    fs::create_dir_all(&out).unwrap();
    network.await_ready(|_| {});
    let client = network.client();
    record_ring(&client, &out, "disaster");
    record_descriptors(&network, &client, &out);

    let has_both_values =
        || client.controller().info(CONSENSUS).unwrap().matches("\nshared-rand-").count() == 2;
    wait_until("two shared random values", 4 * PERIOD, has_both_values);
    // One of the two lies before the period changes, and the other after.
    record_ring(&client, &out, "early");
    let period = client.period();
    wait_until("the next period", 2 * PERIOD, || client.period() != period);
    record_ring(&client, &out, "late");
}

fn record_descriptors(network: &Network, client: &Tor, out: &Path) {
    let [plain, pow, restricted, single] =
        ["plain", "pow", "restricted", "single-onion"].map(|name| network.site(name, &[]));
    fs::create_dir(restricted.dir.join("authorized_clients")).unwrap();
    let client_key =
        data_encoding::BASE32_NOPAD.encode(&curve25519_dalek::MontgomeryPoint::mul_base_clamped([7; 32]).0);
    fs::write(
        restricted.dir.join("authorized_clients/one.auth"),
        format!("descriptor:x25519:{client_key}\n"),
    )
    .unwrap();
    let _anonymous = network.start(
        "backend",
        &format!("{}{}{}HiddenServicePoWDefensesEnabled 1", plain.torrc, restricted.torrc, pow.torrc),
    );
    let _single = network.start(
        "backend",
        &format!("HiddenServiceSingleHopMode 1\nHiddenServiceNonAnonymousMode 1\n{}", single.torrc),
    );

    let mut index = String::new();
    for site in [&plain, &pow, &restricted, &single] {
        let (period, text) = wait_for("a descriptor within one period", 180, || {
            let period = client.period();
            let text = client.await_descriptor(&site.address);
            (client.period() == period).then_some((period, text))
        });
        fs::write(out.join(format!("{}.descriptor", site.name)), text).unwrap();
        index += &format!("{} {} {period} {}\n", site.name, site.address, onionbraid::clock::wall().0);
    }
    fs::write(out.join("descriptors.txt"), index).unwrap();
}

/// Has tor publish six services of its own, and notes where it sends them.
fn record_ring(tor: &Tor, out: &Path, name: &str) {
    wait_for("six services' uploads under one consensus", 300, || {
        // Closing this controller removes its services.
        let mut controller = tor.controller();
        let consensus = controller.info(CONSENSUS)?;
        controller.command("SETEVENTS HS_DESC");
        let mut add = || {
            controller
                .command("ADD_ONION NEW:ED25519-V3 Flags=DiscardPK Port=80")
                .line
                .split_off("250-ServiceID=".len())
        };
        let services: Vec<_> = (0..6).map(|_| add()).collect();
        let mut uploads = BTreeSet::new();
        while uploads.len() < services.len() * 16 {
            if let [_, _, "UPLOAD", address, _, hsdir, blinded, ..] =
                controller.event(15)?.line.split(' ').collect::<Vec<_>>()[..]
                && services.iter().any(|service| service == address)
            {
                uploads.insert(format!("{address} {blinded} {}\n", &hsdir[1..41]));
            }
        }
        if controller.info(CONSENSUS)? != consensus {
            return None;
        }
        let save = |kind: &str, text: String| fs::write(out.join(format!("{name}.{kind}")), text).unwrap();
        save("consensus", consensus);
        save("microdescs", controller.info("md/all").unwrap());
        save("uploads", uploads.into_iter().collect());
        Some(())
    });
}
