//! What an OnionBalancedService says, and which of the backends in its status are ours.

use std::collections::BTreeMap;

use kube::ResourceExt;
use kube::api::DynamicObject;

use super::Fault;
use crate::config::{ANNOTATION, WantedBackend, parse_address};
use crate::crypto::OnionAddress;

/// Only the fields that matter, so that a change to any other is no change.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Object {
    pub uid: String,
    pub annotation: String,
    hostname: String,
    /// Name and hostname, by number.
    own: BTreeMap<u64, (String, String)>,
}

impl Object {
    /// The operator lists every OnionService of the namespace, and keeps those that a scale-down has made
    /// surplus. Only their names tell ours from strangers.
    pub fn new(object: &DynamicObject) -> Self {
        let (prefix, status) = (format!("{}-tor-obb-", object.name_any()), &object.data["status"]);
        let wanted = object.data["spec"]["backends"].as_u64().unwrap_or(0);
        let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().trim().to_owned();
        let own = status["backends"].as_object().into_iter().flatten().filter_map(|(name, entry)| {
            let digits = name.strip_prefix(&prefix)?;
            let number = digits.parse::<u64>().ok().filter(|number| number.to_string() == digits)?;
            (1..=wanted).contains(&number).then(|| (number, (name.clone(), text(&entry["hostname"]))))
        });
        Self {
            uid: object.uid().unwrap_or_default(),
            annotation: object.annotations().get(ANNOTATION).cloned().unwrap_or_default(),
            hostname: text(&status["hostname"]),
            own: own.collect(),
        }
    }

    pub fn backends(&self, frontend: &OnionAddress, faults: &mut Vec<Fault>) -> Vec<WantedBackend> {
        if !self.hostname.is_empty() && parse_address(&self.hostname).as_ref() != Ok(frontend) {
            let message = format!(
                "status.hostname is {:.80}, but the key's address is {frontend}; backends accept visitors only \
                 for the first, so mend `onionAddress` in the Secret and recreate them",
                self.hostname
            );
            faults.push(Fault { reason: "HostnameMismatch", message });
        }
        let mut backends = Vec::<WantedBackend>::new();
        // An entry has no hostname until its pod has started tor.
        for (name, hostname) in self.own.values().filter(|(_, hostname)| !hostname.is_empty()) {
            let why = match hostname.trim_end_matches('.').parse::<OnionAddress>() {
                Err(error) => format!("its hostname is not an onion address: {error}"),
                Ok(address) if address == *frontend => "it has the frontend's own address".to_owned(),
                Ok(address) => match backends.iter().find(|backend| backend.address == address) {
                    Some(first) => format!(
                        "it has the address of {}, and counts once; give each backend a key of its own",
                        first.name.as_deref().unwrap_or_default()
                    ),
                    None => {
                        backends.push(WantedBackend { name: Some(name.as_str().into()), ..address.into() });
                        continue;
                    }
                },
            };
            faults
                .push(Fault { reason: "BackendSkipped", message: format!("skipped backend {name}: {why}") });
        }
        backends
    }
}
