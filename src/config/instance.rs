//! The settings of one backend, in a config, a list or an annotation.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::section::Section;
use super::tree::{Document, Node};
use super::values::{parse_check_address, parse_name, parse_switch, parse_whole};
use super::{AdminState, ConfigError, Reading, Via, WantedBackend, WantedService, parse_address};
use crate::crypto::OnionAddress;

impl Reading {
    /// Reads a list whose entries are addresses, or mappings with an `address`.
    pub(super) fn instances(
        &mut self,
        document: &Document<'_>,
        nodes: &[Node],
        within: &str,
        frontend: &OnionAddress,
        folder: &Path,
    ) -> Result<Vec<WantedBackend>, ConfigError> {
        let (mut backends, mut seen) = (Vec::with_capacity(nodes.len()), BTreeSet::new());
        for (number, node) in (1..).zip(nodes) {
            let place = format!("{within}instance {number}");
            let backend: WantedBackend = match node.text() {
                Some(text) => parse_backend(text, frontend)
                    .map_err(|why| document.error(node, format!("{place}: {why}")))?
                    .into(),
                None => {
                    let section = Section::new(document, node, place.clone(), KEYS, self)?;
                    let address = section.value("address", |text| parse_backend(text, frontend))?;
                    let address = address
                        .ok_or_else(|| section.missing("address", "give the backend's onion address"))?;
                    let mut backend =
                        WantedBackend { name: section.value("name", parse_name)?, ..address.into() };
                    self.backend_options(&section, folder, &mut backend)?;
                    backend
                }
            };
            if seen.insert(backend.address) {
                backends.push(backend);
            } else {
                self.warn(|| {
                    document.at(node, format!("{place}: {} is listed twice and counts once", backend.address))
                });
            }
        }
        Ok(backends)
    }

    /// Reads the keys in [`OPTION_KEYS`].
    pub(super) fn backend_options(
        &mut self,
        section: &Section<'_>,
        folder: &Path,
        backend: &mut WantedBackend,
    ) -> Result<(), ConfigError> {
        backend.weight = section.value("weight", parse_whole("weight", 0..=1000))?.unwrap_or(backend.weight);
        if section.value("drain", parse_switch)? == Some(true) || backend.weight == 0 {
            backend.admin = AdminState::Drained;
        }
        backend.check_address = section.value("check-address", parse_check_address)?;
        backend.client_key =
            section.value("client-key", |text| self.client_key(&folder.join(text)).map(Arc::new))?;
        Ok(())
    }

    /// Call this once a service has all its backends.
    pub fn warn_of_unchecked(&mut self, service: &WantedService) {
        if service.health_check.as_ref().is_some_and(|check| check.via == Via::Direct) {
            for backend in service.backends.iter().filter(|backend| backend.check_address.is_none()) {
                let name = backend.name.as_deref().map_or_else(|| backend.address.to_string(), str::to_owned);
                self.warn(|| {
                    format!("backend {name} is not checked; give it a `check-address`, or use `via: tor`")
                });
            }
        }
    }
}

pub(super) fn parse_backend(text: &str, frontend: &OnionAddress) -> Result<OnionAddress, String> {
    match parse_address(text)? {
        address if address == *frontend => Err(format!(
            "{address} is the frontend's own address; a backend needs a key of its own, so list the address \
             in the backend's `hostname` file"
        )),
        address => Ok(address),
    }
}

const KEYS: &[&str] = &["address", "name", "weight", "drain", "check-address", "client-key"];
pub(super) const OPTION_KEYS: &[&str] = KEYS.split_at(2).1;
