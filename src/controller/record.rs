//! What must not be forgotten of a Service. It has a Secret of its own, which outlasts the key's Secret, the Service,
//! its backends and every replica.

use super::ports::{Choice, PortMap};
use crate::crypto::OnionAddress;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// `None` if it is damaged. That there is a record shows that there has been an address.
    pub address: Option<OnionAddress>,
    pub ports: Choice,
    /// It has been private or closed, and has not been declared public since.
    pub is_private: bool,
}

impl Record {
    /// What is missing or damaged opens nothing.
    pub fn parse<'a>(entry: impl Fn(&str) -> Option<&'a str>) -> Self {
        let forwarded = entry("ports").and_then(|text| PortMap::parse(text, |port| port.parse().ok()).ok());
        Self {
            address: entry("address").and_then(|text| text.parse().ok()),
            ports: Choice {
                forwarded: forwarded.unwrap_or_default(),
                is_fixed: entry("portsAreFixed") != Some("false"),
            },
            is_private: entry("private") != Some("false"),
        }
    }

    pub fn entries(&self) -> [(&'static str, String); 4] {
        [
            ("address", self.address.map(|address| address.to_string()).unwrap_or_default()),
            ("ports", self.ports.forwarded.to_string()),
            ("portsAreFixed", self.ports.is_fixed.to_string()),
            ("private", self.is_private.to_string()),
        ]
    }
}
