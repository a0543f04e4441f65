//! What an OnionBalancedService says, and which of the backends in its status are ours.

use std::collections::BTreeMap;

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;

use crate::config::{ANNOTATION, Stray, find_strays};

/// What the API server last said.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ObjectView {
    pub state: ObjectState,
    /// Why the latest list failed, if it did.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum ObjectState {
    #[default]
    NotKnownYet,
    Absent,
    Present(Object),
}

/// Only the fields that matter, so that a change to any other is no change.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Object {
    pub uid: String,
    pub annotation: String,
    pub strays: Vec<Stray>,
    /// The frontend's, or empty.
    pub hostname: String,
    /// By number.
    pub backends: Vec<StatusEntry>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct StatusEntry {
    number: u64,
    pub name: String,
    /// Empty until its pod has started tor.
    pub hostname: String,
}

impl Object {
    /// The operator lists every OnionService of the namespace, and keeps those that a scale-down has made
    /// surplus. Only their names tell ours from strangers.
    pub fn new(object: &DynamicObject) -> Self {
        let prefix = format!("{}-tor-obb-", object.name_any());
        let status = &object.data["status"];
        let wanted = object.data["spec"]["backends"].as_u64().unwrap_or(0);
        let mut backends = Vec::new();
        for (name, entry) in status["backends"].as_object().into_iter().flatten() {
            let number = name.strip_prefix(&prefix).and_then(plain_number);
            if let Some(number) = number.filter(|number| (1..=wanted).contains(number)) {
                backends.push(StatusEntry { number, name: name.clone(), hostname: text(&entry["hostname"]) });
            }
        }
        backends.sort_by_key(|entry| entry.number);
        Self {
            uid: object.uid().unwrap_or_default(),
            annotation: object.annotations().get(ANNOTATION).cloned().unwrap_or_default(),
            strays: find_strays(pairs(object.annotations()), pairs(object.labels()), &[ANNOTATION]),
            hostname: text(&status["hostname"]),
            backends,
        }
    }
}

fn pairs(mapping: &BTreeMap<String, String>) -> impl Iterator<Item = (&str, &str)> {
    mapping.iter().map(|(name, value)| (name.as_str(), value.as_str()))
}

/// Without a sign or leading zeros.
fn plain_number(digits: &str) -> Option<u64> {
    digits.parse::<u64>().ok().filter(|number| number.to_string() == digits)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().trim().to_owned()
}
