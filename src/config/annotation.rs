//! The settings of a balancer pod: a service block, less `key` and `instances`, in an annotation.

use std::path::Path;

use super::instance::OPTION_KEYS;
use super::section::{RESTRICTION, Section};
use super::tree::{Document, Node, Value};
use super::values::parse_interval;
use super::{ConfigError, Reading, WantedService, WantedState};

pub const ANNOTATION: &str = "onionbraid/config";

#[derive(Clone, Debug)]
pub struct Annotation {
    pub settings: WantedState,
    pub status_config_map: Option<String>,
}

impl Annotation {
    /// Whether a text, however broken, looks meant to restrict the service.
    pub fn may_restrict(text: &str) -> bool {
        let text = text.to_lowercase();
        text.contains("authori") || text.contains("clients")
    }
}

impl Reading {
    /// Applies `text` to a service that has its key, name and backends. Paths start from `folder`.
    pub fn annotation(
        &mut self,
        text: &str,
        mut service: WantedService,
        folder: &Path,
    ) -> Result<Annotation, ConfigError> {
        if text.len() > MAX_SIZE {
            return Err(ConfigError(format!(
                "the annotation {ANNOTATION} is over the limit of {} KiB",
                MAX_SIZE >> 10
            )));
        }
        let document = Document::parse(format!("the annotation {ANNOTATION}"), text)?;
        if let Value::Null = document.root.value {
            return Ok(Annotation { settings: WantedState::new(vec![service]), status_config_map: None });
        }
        let (section, name) =
            (Section::new(&document, &document.root, String::new(), KEYS, self)?, service.name.take());
        self.service_options(&section, folder, &mut service)?;
        service.name = service.name.or(name);
        if let Some(node) = section.get("backends") {
            self.backends_by_name(&document, node, folder, &mut service)?;
        }
        self.warn_of_unchecked(&service);
        let mut settings = WantedState::new(vec![service]);
        settings.refresh_interval =
            section.value("refresh-interval", parse_interval)?.unwrap_or(settings.refresh_interval);
        Ok(Annotation { settings, status_config_map: section.value("status-configmap", parse_object_name)? })
    }

    fn backends_by_name(
        &mut self,
        document: &Document<'_>,
        node: &Node,
        folder: &Path,
        service: &mut WantedService,
    ) -> Result<(), ConfigError> {
        let entries = match &node.value {
            Value::Null => return Ok(()),
            Value::Map(entries) => entries,
            _ => {
                return Err(
                    document.error(node, "`backends` takes each backend's name, with its settings under it")
                );
            }
        };
        for (key, options) in entries {
            let name = key.text().unwrap_or_default();
            let section = Section::new(document, options, format!("backend {name}"), OPTION_KEYS, self)?;
            match service.backends.iter_mut().find(|backend| backend.name.as_deref() == Some(name)) {
                Some(backend) => self.backend_options(&section, folder, backend)?,
                None => {
                    // Checked now, so that the annotation does not break when that backend comes.
                    self.backend_options(&section, folder, &mut service.key.address().into())?;
                    self.warn(|| document.at(key, format!("there is no backend named {name} now")));
                }
            }
        }
        Ok(())
    }
}

/// The name of a Kubernetes object. It goes into URLs and selectors, so nothing else may pass.
pub fn parse_object_name(text: &str) -> Result<String, String> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(plain) && label.ends_with(plain) && label.chars().all(|c| plain(c) || c == '-')
    };
    match text.len() <= 253 && text.split('.').all(is_label) {
        true => Ok(text.to_owned()),
        false => {
            Err(format!("{text:?} is not a Kubernetes name; use lower-case letters, digits, `-` and `.`"))
        }
    }
}

/// Without `instances-from`: its errors quote the file, which would show any file of the pod in an Event.
const KEYS: &[&str] = &[
    "name",
    "max-intro-points",
    "health-check",
    RESTRICTION,
    "backends",
    "refresh-interval",
    "status-configmap",
];
const MAX_SIZE: usize = 32 << 10;
