//! When a Service whose settings do not make it private must not be public either.

use super::objects::{KeySecret, Record};
use super::service::Service;
use super::settings::Settings;
use super::verdict::{Reason, Verdict};
use crate::config::Publicity;

const TO_RESTRICT: &str =
    "To let clients in, put `authorized-clients: .` in the annotation onionbraid/config";

/// Why nobody is to read its descriptors. `secrets` are the key's Secret and the one that we hold, since a Secret
/// that is being restored is empty.
pub fn closure<'a>(
    service: &Service,
    settings: &Settings,
    mut secrets: impl Iterator<Item = &'a KeySecret>,
    before: Option<&Record>,
) -> Option<Verdict> {
    if settings.in_force.clients_from.is_some() {
        return None;
    }
    let closed = |reason: Reason, why: &str, first: &str| {
        Some(reason.because(format!(
            "it is closed to everyone, since {why}. {TO_RESTRICT}. To open it, {first}put `public: true` there"
        )))
    };
    let invalid = |why: &str, first: &str| closed(Reason::InvalidConfig, why, first);
    if let Some(error) = settings.error.as_ref().filter(|_| service.config.may_restrict) {
        return invalid(&format!("the settings look meant to make the service private: {error:.500}"), "");
    }
    if secrets.any(|secret| secret.clients().next().is_some()) {
        return invalid("the key's Secret has .auth entries", "have the administrator remove them, and ");
    }
    if let Some(stray) = service.strays.iter().find(|stray| stray.may_restrict) {
        let why = format!("something looks meant to make the service private: {}", stray.message);
        return invalid(&why, "remove the stray one, and ");
    }
    match settings.in_force.publicity {
        Publicity::Declared => None,
        Publicity::Denied => closed(Reason::NotPublished, "its settings have `public: false`", ""),
        Publicity::Unstated if service.has_source_ranges => invalid(
            "it has `loadBalancerSourceRanges`, which cannot hold for visitors who come through Tor",
            "",
        ),
        Publicity::Unstated if before.is_some_and(|record| record.is_private) => {
            closed(Reason::NotPublished, "it has been private or closed", "")
        }
        Publicity::Unstated => None,
    }
}
