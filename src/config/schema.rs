//! The keys of the config file and their meaning.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::section::Section;
use super::tree::{Document, Node, Value};
use super::{ConfigError, Named, Reading, ServiceSettings, Settings, parse_address};
use crate::crypto::OnionAddress;
use crate::descriptor::MAX_POINTS;

impl Reading {
    /// Reads a config file and the keys that it names, but not the lists under `instances-from`.
    pub fn config(&mut self, path: &Path) -> Result<Settings, ConfigError> {
        let text = self.text("config file", path)?;
        let document = Document::parse(path.display().to_string(), &text)?;
        if let Value::Null = document.root.value {
            return Err(ConfigError(format!("{} is empty; it needs a `services:` list", path.display())));
        }
        let top = Section::new(&document, &document.root, String::new(), TOP_KEYS, self)?;
        if top.get("services").is_none_or(|node| matches!(node.value, Value::Null)) {
            return Err(top.missing("services", "list each service under it, with a `key` and `instances`"));
        }

        let mut settings = Settings::new(Vec::new());
        // onionbalance takes this path from the working directory, unlike a key's.
        settings.status_socket = top.value("status-socket-location", |text| Ok(PathBuf::from(text)))?;
        settings.listen = top.value("listen", parse_listen)?;
        settings.refresh_interval =
            top.value("refresh-interval", parse_interval)?.unwrap_or(settings.refresh_interval);

        let mut numbers = BTreeMap::new();
        for (number, node) in (1..).zip(top.list("services")?) {
            let section = Section::new(&document, node, format!("service {number}"), SERVICE_KEYS, self)?;
            let service = self.service(&document, &section, path.parent().unwrap_or(Path::new("")))?;
            if let Some(first) = numbers.insert(service.key.address(), number) {
                let why = "so each would overwrite the other's descriptors; list all the instances under one";
                return Err(section.error(node, format!("it has the same key as service {first}, {why}")));
            }
            settings.services.push(service);
        }
        if settings.services.is_empty() {
            self.warn(|| format!("{} lists no services, so there is nothing to publish", path.display()));
        }
        Ok(settings)
    }

    fn service(
        &mut self,
        document: &Document<'_>,
        section: &Section<'_>,
        folder: &Path,
    ) -> Result<ServiceSettings, ConfigError> {
        let key = section.value("key", |text| {
            let path = folder.join(text);
            self.key(&path).inspect(|_| self.warn_if_exposed(&path)).map_err(|error| error.0)
        })?;
        let key = key.ok_or_else(|| section.missing("key", "give the path of the frontend's secret key"))?;
        let mut service = ServiceSettings::new(Arc::new(key), Vec::new());
        self.service_options(section, &mut service)?;
        service.instances_from = section.value("instances-from", |text| Ok(folder.join(text)))?;
        if section.get("instances").is_none() && service.instances_from.is_none() {
            return Err(section
                .missing("instances", "list the backends under it, or name a list with `instances-from`"));
        }
        let place = format!("{}, ", section.place);
        service.backends =
            self.instances(document, section.list("instances")?, &place, &service.key.address())?;
        Ok(service)
    }

    /// What a service may have besides its key and its backends.
    pub(super) fn service_options(
        &mut self,
        section: &Section<'_>,
        service: &mut ServiceSettings,
    ) -> Result<(), ConfigError> {
        service.name = section.value("name", parse_name)?;
        service.max_points =
            section.value("max-intro-points", parse_max_points)?.unwrap_or(service.max_points);
        Ok(())
    }

    /// Reads a list whose entries are addresses, or mappings with an `address`.
    pub(super) fn instances(
        &mut self,
        document: &Document<'_>,
        nodes: &[Node],
        within: &str,
        frontend: &OnionAddress,
    ) -> Result<Vec<Named>, ConfigError> {
        let (mut backends, mut seen) = (Vec::new(), BTreeSet::new());
        for (number, node) in (1..).zip(nodes) {
            let place = format!("{within}instance {number}");
            let backend: Named = match node.text() {
                Some(text) => parse_backend(text, frontend)
                    .map_err(|why| document.error(node, format!("{place}: {why}")))?
                    .into(),
                None => {
                    let section = Section::new(document, node, place.clone(), INSTANCE_KEYS, self)?;
                    let address = section.value("address", |text| parse_backend(text, frontend))?;
                    let address = address
                        .ok_or_else(|| section.missing("address", "give the backend's onion address"))?;
                    Named { address, name: section.value("name", parse_name)? }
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
}

/// Finds the status socket without touching the keys, and even in a file that is broken elsewhere: that is
/// when the status is most wanted.
pub fn status_socket_in(config: &Path) -> Option<PathBuf> {
    let reading = &mut Reading::default();
    let text = reading.text("config file", config).ok()?;
    let own_line = text
        .lines()
        .filter(|line| line.contains("status-socket-location"))
        .map(|line| line.trim().trim_end_matches(','));
    [text.as_str()].into_iter().chain(own_line).find_map(|text| {
        let document = Document::parse(String::new(), text).ok()?;
        let top = Section::new(&document, &document.root, String::new(), TOP_KEYS, reading).ok()?;
        top.value("status-socket-location", |text| Ok(PathBuf::from(text))).ok()?
    })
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

pub(super) fn parse_name(text: &str) -> Result<Arc<str>, String> {
    Ok(text.chars().take(MAX_NAME).map(|c| if c.is_control() { ' ' } else { c }).collect::<String>().into())
}

/// Takes `IP:PORT`, `localhost:PORT`, a bare port (loopback) or `:PORT` (every interface).
pub fn parse_listen(text: &str) -> Result<SocketAddr, String> {
    let (host, port) = text.rsplit_once(':').unwrap_or(("localhost", text));
    let host = match host {
        "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        "" => Some(Ipv4Addr::UNSPECIFIED.into()),
        host => host.trim_matches(['[', ']']).parse::<IpAddr>().ok(),
    };
    let address = host.zip(port.parse().ok()).map(SocketAddr::from);
    address.ok_or_else(|| format!("{text:?} is not an address to listen on; write it like 127.0.0.1:9036"))
}

/// Takes `90`, `90s`, `5 min`, `1m30s` and the like.
pub(super) fn parse_interval(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().map(Duration::from_secs);
    let span = seconds.or_else(|| text.to_lowercase().parse::<jiff::SignedDuration>().ok()?.try_into().ok());
    span.filter(|span| (Duration::from_secs(1)..=Duration::from_hours(1)).contains(span))
        .ok_or_else(|| format!("{text:?} is not a time from 1s to 1h; write it like 60s or 5m"))
}

fn parse_max_points(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|count| (1..=MAX_POINTS).contains(count)).ok_or_else(|| {
        format!("`max-intro-points` is {text:?}; give a number from 1 to {MAX_POINTS}, the most that clients accept")
    })
}

const TOP_KEYS: &[&str] = &["services", "status-socket-location", "listen", "refresh-interval"];
const SERVICE_KEYS: &[&str] = &["key", "name", "instances", "instances-from", "max-intro-points"];
const INSTANCE_KEYS: &[&str] = &["address", "name"];
const MAX_NAME: usize = 100;
