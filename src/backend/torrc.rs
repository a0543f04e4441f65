//! The text of a backend's torrc and `ob_config`.

use std::fmt::Write;
use std::path::Path;

use super::port::{Destination, Forward};
use crate::control::{Forbidden, quoted_path, read_torrc};
use crate::crypto::OnionAddress;

const FORBIDDEN: &[Forbidden] = &[
    Forbidden {
        name: "HiddenServiceDir",
        why: "adds a second onion service, whose key this backend would publish; remove the line, and the options \
              after it apply to the backend's own. If the folder is a backend's, give it as --tor-data, and if it \
              has the public address, its key belongs on the balancer",
    },
    Forbidden {
        name: "HiddenServicePort",
        why: "changes where visitors go; give each port with --port instead",
    },
    Forbidden { name: "HiddenServiceOnionbalanceInstance", why: "is set by --frontend; remove the line" },
    Forbidden { name: "DataDirectory", why: "undoes --tor-data; remove the line" },
    Forbidden {
        name: "__ReloadTorrcOnSIGHUP",
        why: "keeps tor from following a target of --port; remove the line",
    },
];

/// They are read once. tor exits if it reloads a torrc with a mistake, and we reload tor whenever a target moves.
pub fn read_further_settings(path: &Path) -> Result<String, String> {
    read_torrc(path, FORBIDDEN)
}

/// `further_settings` come last, so that a `HiddenService` option among them applies to this service.
pub(super) fn torrc(service_dir: &Path, forwards: &[Forward], further_settings: &str) -> String {
    let mut text =
        "# `onionbraid backend` writes this file anew. Put your settings in the file of --torrc.\n"
            .to_owned();
    _ = writeln!(text, "HiddenServiceDir {}", quoted_path(service_dir));
    _ = writeln!(text, "HiddenServiceOnionbalanceInstance 1");
    for Forward { virtual_port, destination } in forwards {
        let target = match destination {
            Destination::Tcp(address) => address.to_string(),
            Destination::Unix(path) => format!("unix:{}", quoted_path(path)),
        };
        _ = writeln!(text, "HiddenServicePort {virtual_port} {target}");
    }
    _ = write!(text, "\n{further_settings}");
    text
}

pub(super) fn ob_config(frontends: &[OnionAddress]) -> String {
    frontends.iter().map(|frontend| format!("MasterOnionAddress {frontend}\n")).collect()
}
