//! The settings of a balancer pod: a service block, less `key` and `instances`, in an annotation.

use std::sync::Arc;
use std::time::Duration;

use super::schema::parse_interval;
use super::section::Section;
use super::tree::{Document, Value};
use super::{ConfigError, Named, Reading, ServiceSettings, Settings};
use crate::crypto::IdentityKey;

pub const ANNOTATION: &str = "onionbraid/config";

#[derive(Clone, Debug)]
pub struct Annotation {
    /// Without backends.
    service: ServiceSettings,
    refresh_interval: Option<Duration>,
    pub status_config_map: Option<String>,
}

impl Annotation {
    pub fn settings(&self, key: Arc<IdentityKey>, name: &str, backends: Vec<Named>) -> Settings {
        let name = self.service.name.clone().or(Some(name.into()));
        let settings = Settings::new(vec![ServiceSettings { key, name, backends, ..self.service.clone() }]);
        Settings { refresh_interval: self.refresh_interval.unwrap_or(settings.refresh_interval), ..settings }
    }
}

impl Reading {
    /// An empty text gives the defaults.
    pub fn annotation(&mut self, text: &str, key: Arc<IdentityKey>) -> Result<Annotation, ConfigError> {
        let mut annotation = Annotation {
            service: ServiceSettings::new(key, Vec::new()),
            refresh_interval: None,
            status_config_map: None,
        };
        let document = Document::parse(format!("the annotation {ANNOTATION}"), text)?;
        if let Value::Null = document.root.value {
            return Ok(annotation);
        }
        let section = Section::new(&document, &document.root, String::new(), KEYS, self)?;
        self.service_options(&section, &mut annotation.service)?;
        annotation.refresh_interval = section.value("refresh-interval", parse_interval)?;
        annotation.status_config_map = section.value("status-configmap", parse_object_name)?;
        Ok(annotation)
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
const KEYS: &[&str] = &["name", "max-intro-points", "refresh-interval", "status-configmap"];
