//! The settings of a balancer pod: a service block, less `key` and `instances`, in an annotation.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::files::KeyFiles;
use super::instance::{BackendSettings, Context};
use super::parsed::{Config, NamedOptions, ServiceConfig, ServiceOptions, Source};
use super::problems::{ConfigError, Warnings};
use super::schema;
use super::scope::Scope;
use super::service::ServiceSettings;
use super::values::{parse_interval, parse_object_name};
use super::wanted::{Publicity, Via};
use super::yaml::{Document, Mapping, RESTRICTION, Value};
use crate::crypto::FrontendKey;

pub const ANNOTATION: &str = "onionbraid/config";

#[derive(Clone, Debug, Default)]
pub struct Annotation {
    pub(super) options: ServiceOptions,
    pub(super) refresh_interval: Option<Duration>,
    pub status_config_map: Option<String>,
}

impl Annotation {
    pub const MAX_SIZE: usize = 32 << 10;

    /// Paths in `text` start from `folder`.
    pub fn parse(
        text: &str,
        folder: &Path,
        key_files: &mut dyn KeyFiles,
        warnings: &mut Warnings,
    ) -> Result<Self, ConfigError> {
        let name = format!("the annotation {ANNOTATION}");
        if text.len() > Self::MAX_SIZE {
            return Err(ConfigError(format!("{name} is over the limit of {} KiB", Self::MAX_SIZE >> 10)));
        }
        let mut document = Document::new(name, text);
        let root = document.parse::<Mapping<schema::Annotation>>()?;
        if let Value::Null = root.value {
            return Ok(Self::default());
        }
        let mut top = Scope::top(&document);
        let settings = top.open(&root, warnings)?;
        if let Value::Given(mapping) = &root.value
            && let Some((name, key)) =
                mapping.keys.unknown.iter().find(|(name, _)| Self::may_restrict(&format!("{name}:")))
        {
            let why =
                format!("`{name}` would have no effect; to restrict the service, write `{RESTRICTION}: .`");
            return Err(top.error(key.line, why));
        }
        let mut context = Context { folder, key_files, warnings };
        let mut options = ServiceSettings::from(settings).parse(&top, &mut context)?;
        options.by_backend_name = parse_backends(&top, settings, &mut context)?;
        Ok(Self {
            options,
            refresh_interval: top.value("refresh-interval", &settings.refresh_interval, parse_interval)?,
            status_config_map: top.value(
                "status-configmap",
                &settings.status_configmap,
                parse_object_name,
            )?,
        })
    }

    /// Whether a text, however broken, looks meant to restrict the service.
    pub fn may_restrict(text: &str) -> bool {
        let text = text.to_lowercase().replace(['"', '\'', ' '], "").replace('_', "-");
        let words = ["authori", "clients", "client-auth", "restricted", "private:"];
        words.iter().any(|word| text.contains(word))
            || (text.contains("public:") && !text.contains("public:true"))
    }

    /// Lets nobody in, unless it names clients. Returns whether it has done so.
    pub fn close(&mut self) -> bool {
        let names_no_clients = self.options.clients_from.is_none();
        if names_no_clients {
            self.options.publicity = Publicity::Denied;
        }
        names_no_clients
    }

    /// Takes out whatever would have the daemon connect to a host of the writer's choice. Returns whether there was any.
    pub fn remove_direct_checks(&mut self) -> bool {
        let mut had_any = self.options.health_check.take_if(|check| check.via == Via::Direct).is_some();
        for named in &mut self.options.by_backend_name {
            had_any |= named.options.check_address.take().is_some();
        }
        had_any
    }

    /// The config of a pod: one service, whose backends are those in the status of the object `name`.
    pub fn config(&self, key: Arc<FrontendKey>, name: &str) -> Config {
        let mut options = self.options.clone();
        options.name.get_or_insert_with(|| name.into());
        let service =
            ServiceConfig { key, options, instances: Vec::new(), sources: vec![Source::BalancedService] };
        Config { refresh_interval: self.refresh_interval, services: vec![service], ..Config::default() }
    }
}

fn parse_backends<'d>(
    top: &Scope<'d>,
    settings: &'d schema::Annotation,
    context: &mut Context<'_>,
) -> Result<Vec<NamedOptions>, ConfigError> {
    let entries = match top.untagged(&settings.backends)? {
        Value::Absent | Value::Null => return Ok(Vec::new()),
        Value::Given(entries) => &entries.0,
        Value::Misshapen => {
            let why = "`backends` takes each backend's name, with its settings under it";
            return Err(top.error(settings.backends.line, why));
        }
    };
    let mut by_name = Vec::new();
    for (key, setting) in entries {
        let mut scope = top.child(format_args!("backend {}", key.name));
        let backend = scope.open(setting, context.warnings)?;
        let options = BackendSettings::from(backend).parse(&scope, context)?;
        by_name.push(NamedOptions { name: key.name.clone(), options, place: top.place(key.line) });
    }
    Ok(by_name)
}
