//! The keys of the config file and their meaning.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::section::{RESTRICTION, Section};
use super::tree::{Document, Value};
use super::values::{parse_http_path, parse_interval, parse_listen, parse_name, parse_via, parse_whole};
use super::{ConfigError, HealthCheck, Reading, Via, WantedService, WantedState};
use crate::descriptor::MAX_POINTS;

impl Reading {
    /// Reads a config file and the keys that it names, but not the lists under `instances-from`.
    pub fn config(&mut self, path: &Path) -> Result<WantedState, ConfigError> {
        let text = self.text("config file", path)?;
        let document = Document::parse(path.display().to_string(), &text)?;
        if let Value::Null = document.root.value {
            return Err(ConfigError(format!("{} is empty; it needs a `services:` list", path.display())));
        }
        let top = Section::new(&document, &document.root, String::new(), TOP_KEYS, self)?;
        if top.get("services").is_none_or(|node| matches!(node.value, Value::Null)) {
            return Err(top.missing("services", "list each service under it, with a `key` and `instances`"));
        }

        let mut settings = WantedState::new(Vec::new());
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
            settings.services.push(Arc::new(service));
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
    ) -> Result<WantedService, ConfigError> {
        let key = section.value("key", |text| {
            let path = folder.join(text);
            self.key(&path).inspect(|_| self.warn_if_exposed(&path)).map_err(|error| error.0)
        })?;
        let key = key.ok_or_else(|| section.missing("key", "give the path of the frontend's secret key"))?;
        let mut service = WantedService::new(Arc::new(key), Vec::new());
        self.service_options(section, folder, &mut service)?;
        service.instances_from = section.value("instances-from", |text| Ok(folder.join(text)))?;
        if section.get("instances").is_none() && service.instances_from.is_none() {
            return Err(section
                .missing("instances", "list the backends under it, or name a list with `instances-from`"));
        }
        let place = format!("{}, ", section.place);
        service.backends =
            self.instances(document, section.list("instances")?, &place, &service.key.address(), folder)?;
        Ok(service)
    }

    /// What a service may have besides its key and its backends.
    pub(super) fn service_options(
        &mut self,
        section: &Section<'_>,
        folder: &Path,
        service: &mut WantedService,
    ) -> Result<(), ConfigError> {
        service.name = section.value("name", parse_name)?;
        let max_points =
            section.value("max-intro-points", parse_whole("max-intro-points", 1..=MAX_POINTS))?;
        service.max_points = max_points.unwrap_or(service.max_points);
        if let Some(check) = section.child("health-check", CHECK_KEYS, self)? {
            service.health_check = Some(Arc::new(health_check(&check)?));
        }
        if section.get(RESTRICTION).is_some() {
            let cure = "name a folder of .auth files, or remove it to make the service public";
            let clients = section.value(RESTRICTION, |text| Ok(folder.join(text)))?;
            service.clients_from = Some(clients.ok_or_else(|| section.missing(RESTRICTION, cure))?);
            self.read_clients(service);
        }
        Ok(())
    }
}

fn health_check(section: &Section<'_>) -> Result<HealthCheck, ConfigError> {
    let default = HealthCheck::new(section.value("via", parse_via)?.unwrap_or(Via::Tor));
    Ok(HealthCheck {
        via: default.via,
        port: section.value("port", parse_whole("port", 1..=u16::MAX))?.unwrap_or(default.port),
        path: section.value("path", parse_http_path)?,
        interval: section.value("interval", parse_interval)?.unwrap_or(default.interval),
        timeout: section.value("timeout", parse_interval)?.unwrap_or(default.timeout),
        fall: section.value("fall", parse_whole("fall", 1..=100))?.unwrap_or(default.fall),
        rise: section.value("rise", parse_whole("rise", 1..=100))?.unwrap_or(default.rise),
    })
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

const TOP_KEYS: &[&str] = &["services", "status-socket-location", "listen", "refresh-interval"];
const SERVICE_KEYS: &[&str] =
    &["key", "name", "instances", "instances-from", "max-intro-points", "health-check", RESTRICTION];
const CHECK_KEYS: &[&str] = &["via", "port", "path", "interval", "timeout", "fall", "rise"];
