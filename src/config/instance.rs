//! The settings of one backend, in a config, a list or an annotation.

use std::path::Path;

use super::address::parse_address;
use super::files::KeyFiles;
use super::parsed::{BackendOptions, Candidate};
use super::problems::{ConfigError, Warnings};
use super::schema::{self, Instance};
use super::scope::Scope;
use super::values::{parse_check_address, parse_switch, parse_whole};
use super::wanted::{AdminState, Tier, WantedBackend};
use super::yaml::{Number, Setting, Single, Text, Value};
use crate::crypto::OnionAddress;

/// What the checking of a document needs besides the document.
pub(super) struct Context<'a> {
    /// Where its paths start from.
    pub folder: &'a Path,
    pub key_files: &'a mut dyn KeyFiles,
    pub warnings: &'a mut Warnings,
}

pub(super) fn parse_instances<'d>(
    parent: &Scope<'d>,
    instances: &'d [Setting<Instance>],
    frontend: &OnionAddress,
    context: &mut Context<'_>,
) -> Result<Vec<Candidate>, ConfigError> {
    let mut candidates = Vec::with_capacity(instances.len());
    for (number, setting) in (1..).zip(instances) {
        let mut scope = parent.child(format_args!("instance {number}"));
        let backend = match scope.untagged(setting)? {
            Value::Given(Instance::Address(address)) => {
                let text = address.text(setting.as_typed(&scope.document.text));
                parse_backend_address(text, frontend).map_err(|why| scope.error(setting.line, why))?.into()
            }
            Value::Given(Instance::Backend(mapping)) => {
                let backend = scope.open_mapping(mapping, setting.line, context.warnings)?;
                parse_backend(&scope, backend, frontend, context)?
            }
            _ => return Err(scope.expected_mapping::<schema::Backend>(setting.line)),
        };
        candidates.push(Candidate { backend, place: Some(scope.place(setting.line)) });
    }
    Ok(candidates)
}

fn parse_backend(
    scope: &Scope<'_>,
    settings: &schema::Backend,
    frontend: &OnionAddress,
    context: &mut Context<'_>,
) -> Result<WantedBackend, ConfigError> {
    let Some(address) =
        scope.value("address", &settings.address, |text| parse_backend_address(text, frontend))?
    else {
        return Err(scope.missing("address", &settings.address, "give the backend's onion address"));
    };
    let mut backend = WantedBackend::from(address);
    backend.name = scope.name(&settings.name, context.warnings)?;
    BackendSettings::from(settings).parse(scope, context)?.apply_to(&mut backend);
    Ok(backend)
}

pub(super) fn parse_backend_address(text: &str, frontend: &OnionAddress) -> Result<OnionAddress, String> {
    let address = parse_address(text)?;
    if address == *frontend {
        return Err(format!(
            "{address} is the frontend's own address; a backend needs a key of its own, so list the address \
             in the backend's `hostname` file"
        ));
    }
    Ok(address)
}

/// What a backend may have besides its address and its name.
pub(super) struct BackendSettings<'d> {
    weight: &'d Setting<Number>,
    drain: &'d Setting<Number>,
    backup: &'d Setting<Number>,
    check_address: &'d Setting<Text>,
    client_key: &'d Setting<Text>,
}

impl<'d> From<&'d schema::Backend> for BackendSettings<'d> {
    fn from(
        schema::Backend { weight, drain, backup, check_address, client_key, .. }: &'d schema::Backend,
    ) -> Self {
        Self { weight, drain, backup, check_address, client_key }
    }
}

impl<'d> From<&'d schema::NamedBackend> for BackendSettings<'d> {
    fn from(
        schema::NamedBackend { weight, drain, backup, check_address, client_key }: &'d schema::NamedBackend,
    ) -> Self {
        Self { weight, drain, backup, check_address, client_key }
    }
}

impl BackendSettings<'_> {
    pub fn parse(self, scope: &Scope<'_>, context: &mut Context<'_>) -> Result<BackendOptions, ConfigError> {
        let weight = scope.value("weight", self.weight, parse_weight)?;
        let admin = scope.value("drain", self.drain, parse_drain)?.unwrap_or(AdminState::Active);
        let tier = scope.value("backup", self.backup, parse_backup)?.unwrap_or(Tier::Primary);
        let check_address = scope.value("check-address", self.check_address, parse_check_address)?;
        let read_key = |text: &str| context.key_files.client_key(&context.folder.join(text));
        let client_key = scope.value("client-key", self.client_key, read_key)?;
        Ok(BackendOptions { weight, admin, tier, check_address, client_key })
    }
}

pub(super) fn parse_weight(text: &str) -> Result<u32, String> {
    parse_whole("weight", 0..=1000)(text)
}

pub(super) fn parse_drain(text: &str) -> Result<AdminState, String> {
    Ok(if parse_switch(text)? { AdminState::Drained } else { AdminState::Active })
}

pub(super) fn parse_backup(text: &str) -> Result<Tier, String> {
    Ok(if parse_switch(text)? { Tier::Backup } else { Tier::Primary })
}
