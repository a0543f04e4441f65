//! A Service's settings: its last good annotation, and the clients in its key Secret.

use std::collections::BTreeSet;

use super::objects::KeySecret;
use crate::config::{ServiceOptions, Warnings, parse_tenant_annotation};
use crate::descriptor::{Audience, most_clients};

#[derive(Clone, Default)]
pub struct Settings {
    /// The text that was read last. `None` before the first.
    text: Option<String>,
    /// The defaults, until there has been a good text.
    pub in_force: ServiceOptions,
    /// Why the text is not in force.
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

impl Settings {
    pub fn read(&mut self, text: &str) {
        if self.text.as_deref() == Some(text) {
            return;
        }
        self.text = Some(text.to_owned());
        let mut warnings = Warnings::default();
        match parse_tenant_annotation(text, &mut warnings) {
            Ok(options) => {
                self.in_force = options;
                self.error = None;
            }
            Err(error) => self.error = Some(error.0),
        }
        self.warnings = warnings.into_lines();
    }
}

/// The audience of a private service. An entry that is broken lets nobody in, and adds a warning.
pub fn clients_in(secret: &KeySecret, warnings: &mut Vec<String>) -> Audience {
    let mut clients = BTreeSet::new();
    for (name, client) in secret.clients() {
        match client {
            Ok(client) => _ = clients.insert(client),
            Err(why) => warnings.push(format!("{name} in the key's Secret lets nobody in: {why}")),
        }
    }
    if clients.len() > most_clients() {
        warnings.push(format!(
            "the key's Secret lets nobody in: it has {} clients, and at most {} fit in a descriptor",
            clients.len(),
            most_clients()
        ));
        clients.clear();
    }
    Audience::Clients(clients.into_iter().collect())
}
