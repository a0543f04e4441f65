//! The text of a backend's torrc and `ob_config`.

use std::fmt::Write;
use std::path::Path;

use super::port::{Destination, Forward};
use crate::control::quoted_path;
use crate::crypto::OnionAddress;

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
    _ = writeln!(text, "\n{further_settings}");
    text
}

pub(super) fn ob_config(frontends: &[OnionAddress]) -> String {
    frontends.iter().map(|frontend| format!("MasterOnionAddress {frontend}\n")).collect()
}
