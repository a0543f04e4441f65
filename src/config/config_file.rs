//! The config file's text to a [`Config`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::discover::parse_discover;
use super::files::{KeyFiles, MAX_TEXT, ReadError, decode_text, read_file};
use super::instance::{Context, parse_instances};
use super::overrides::OverridesLocation;
use super::parsed::{Config, ServiceConfig, Source};
use super::problems::{ConfigError, Warnings};
use super::schema;
use super::scope::Scope;
use super::service::ServiceSettings;
use super::values::{parse_interval, parse_listen};
use super::yaml::{Document, Mapping, Setting, Value};

/// Reads the keys that it names, but neither backend lists nor folders of clients.
pub fn parse_config(
    path: &Path,
    text: &str,
    key_files: &mut dyn KeyFiles,
    warnings: &mut Warnings,
) -> Result<Config, ConfigError> {
    let mut document = Document::new(path.display().to_string(), text);
    let root = document.parse::<Mapping<schema::ConfigFile>>()?;
    if let Value::Null = root.value {
        return Err(ConfigError(format!("{} is empty; it needs a `services:` list", path.display())));
    }
    let mut top = Scope::top(&document);
    let file = top.open(&root, warnings)?;
    if let Value::Absent | Value::Null = file.services.value {
        let cure = "list each service under it, with a `key` and `instances`";
        return Err(top.missing("services", &file.services, cure));
    }
    let mut config = Config {
        status_socket: status_socket(&top, file)?,
        listen: top.value("listen", &file.listen, parse_listen)?,
        refresh_interval: top.value("refresh-interval", &file.refresh_interval, parse_interval)?,
        overrides: Some(OverridesLocation::of(path, overrides(&top, file)?)),
        services: Vec::new(),
    };

    let mut context = Context { folder: path.parent().unwrap_or(Path::new("")), key_files, warnings };
    let mut numbers = BTreeMap::new();
    for (number, setting) in (1..).zip(top.list("services", &file.services)?) {
        let mut scope = top.child(format_args!("service {number}"));
        let service = parse_service(&mut scope, setting, &mut context)?;
        if let Some(first) = numbers.insert(service.key.address(), number) {
            let why = "so each would overwrite the other's descriptors; list all the instances under one";
            return Err(scope.error(setting.line, format!("it has the same key as service {first}, {why}")));
        }
        config.services.push(service);
    }
    if config.services.is_empty() {
        warnings.push(format!("{} lists no services, so there is nothing to publish", path.display()));
    }
    Ok(config)
}

fn parse_service<'d>(
    scope: &mut Scope<'d>,
    setting: &'d Setting<Mapping<schema::Service>>,
    context: &mut Context<'_>,
) -> Result<ServiceConfig, ConfigError> {
    let service = scope.open(setting, context.warnings)?;
    let read_key = |text: &str| {
        let path = context.folder.join(text);
        Ok((context.key_files.frontend_key(&path, context.warnings)?, path))
    };
    let Some((key, key_path)) = scope.value("key", &service.key, read_key)? else {
        return Err(scope.missing("key", &service.key, "give the path of the frontend's secret key"));
    };
    let frontend = key.address();
    let mut options = ServiceSettings::from(service).parse(scope, context)?;
    options.key_path = Some(key_path);
    let list = scope.value("instances-from", &service.instances_from, |text| {
        Ok(Source::List { frontend, path: context.folder.join(text).into() })
    })?;
    let mut sources = Vec::from_iter(list);
    if let Value::Given(_) | Value::Misshapen = service.discover.value {
        let mut scope = scope.child("discover");
        let settings = scope.open(&service.discover, context.warnings)?;
        let discover = Arc::new(parse_discover(&scope, settings, context.folder)?);
        sources.push(Source::Join { frontend, discover });
    }
    if service.instances.is_absent() && sources.is_empty() {
        let cure = "list the backends under it, or name a list with `instances-from`, or use `discover`";
        return Err(scope.missing("instances", &service.instances, cure));
    }
    let instances = parse_instances(scope, scope.list("instances", &service.instances)?, &frontend, context)?;
    Ok(ServiceConfig { key, options, instances, sources })
}

fn status_socket(top: &Scope<'_>, file: &schema::ConfigFile) -> Result<Option<PathBuf>, ConfigError> {
    top.value("status-socket-location", &file.status_socket_location, |text| Ok(PathBuf::from(text)))
}

fn overrides(top: &Scope<'_>, file: &schema::ConfigFile) -> Result<Option<PathBuf>, ConfigError> {
    top.value("overrides", &file.overrides, |text| Ok(PathBuf::from(text)))
}

pub fn status_socket_in(config: &Path) -> Option<PathBuf> {
    let text = decode_text(&read_file(config, MAX_TEXT).ok()?);
    path_in(&text, "status-socket-location", status_socket)
}

pub fn overrides_location_in(config: &Path) -> Result<OverridesLocation, ReadError> {
    let text = decode_text(&read_file(config, MAX_TEXT)?);
    Ok(OverridesLocation::of(config, path_in(&text, "overrides", overrides)))
}

/// Finds a path at the top of a config without touching the keys, and even if the file is broken elsewhere: that is
/// when the status, or a drain, is most wanted.
fn path_in(
    text: &str,
    key: &str,
    read: fn(&Scope<'_>, &schema::ConfigFile) -> Result<Option<PathBuf>, ConfigError>,
) -> Option<PathBuf> {
    let own_lines =
        text.lines().filter(|line| line.contains(key)).map(|line| line.trim().trim_end_matches(','));
    [text].into_iter().chain(own_lines).find_map(|text| {
        let mut document = Document::new("", text);
        let root = document.parse::<Mapping<schema::ConfigFile>>().ok()?;
        let mut top = Scope::top(&document);
        let file = top.open(&root, &mut Warnings::default()).ok()?;
        read(&top, file).ok()?
    })
}
