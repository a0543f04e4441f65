//! The private Tor network of `scripts/test-deb` and `scripts/test-compose`. It runs until it is killed.
//!
//! Its arguments are a folder to write into, and a name for each frontend that is wanted. The relays listen on
//! loopback, or on the address in `RELAY_ADDRESS`.
//!
//! | File | What it holds |
//! |---|---|
//! | `torrc` | What a tor needs to join this network and no other. The frontends and backends are written before it. |
//! | `NAME.key`, `NAME.address` | A frontend. |
//! | `backends` | The addresses of two backends, which answer for every frontend with `web1` and `web2`. |
//! | `socks-port` | The port of a client. It appears last, once the backends can be reached. |

#[path = "../../support/mod.rs"]
mod support;

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use support::keys::{KeyFile, KeyFormat};
use support::network::Network;

fn main() {
    let mut args = std::env::args().skip(1);
    let folder = PathBuf::from(args.next().expect("run scripts/test-deb"));
    fs::create_dir_all(&folder).unwrap();
    let announce = |name: &str, text: String| {
        fs::write(folder.join("unfinished"), text).unwrap();
        fs::rename(folder.join("unfinished"), folder.join(name)).unwrap();
    };

    let relay_address = std::env::var("RELAY_ADDRESS").map_or(Ipv4Addr::LOCALHOST, |ip| ip.parse().unwrap());
    let network = Network::launch_on(relay_address);
    let mut frontends = Vec::new();
    for name in args {
        let key = KeyFile::new(KeyFormat::Pem);
        key.write(&folder.join(format!("{name}.key")));
        announce(&format!("{name}.address"), format!("{}\n", key.address));
        frontends.push(key.address);
    }
    let sites = ["web1", "web2"].map(|name| network.site(name, &frontends));
    announce("backends", sites.iter().map(|site| format!("{}\n", site.address)).collect());
    announce("torrc", network.torrc());

    network.await_ready(|_| {});
    let _host = network.host(&sites);
    let client = network.client();
    for site in &sites {
        client.await_descriptor(&site.address);
    }
    announce("socks-port", format!("{}\n", client.socks_port()));
    loop {
        std::thread::park();
    }
}
