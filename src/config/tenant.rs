//! The annotation on a Service. Its writer shares one balancer with strangers, and so may name no file and no host.

use std::path::Path;
use std::sync::Arc;

use super::annotation::{ANNOTATION, Annotation};
use super::files::KeyFiles;
use super::parsed::ServiceOptions;
use super::problems::{ConfigError, Warnings};
use super::wanted::Via;
use crate::crypto::{ClientKey, FrontendKey};

/// A `clients_from` in the result stands for the key's Secret, and is no path to read.
pub fn parse_tenant_annotation(text: &str, warnings: &mut Warnings) -> Result<ServiceOptions, ConfigError> {
    let Annotation { options, refresh_interval, status_config_map } =
        Annotation::parse(text, Path::new(""), &mut NoFiles, warnings)?;
    let refusal = |why: &str| Err(ConfigError(format!("the annotation {ANNOTATION}: {why}")));
    if options.clients_from.as_ref().is_some_and(|folder| folder != Path::new(".")) {
        return refusal("a Service may name no folder; write `authorized-clients: .` for the key's Secret");
    }
    if options.health_check.as_ref().is_some_and(|check| check.via == Via::Direct) {
        return refusal(
            "a Service may not have `via: direct`; remove it, since each backend checks its target",
        );
    }
    if options.by_backend_name.iter().any(|named| named.options.check_address.is_some()) {
        return refusal("a Service may not have a `check-address`; remove it");
    }
    if refresh_interval.is_some() {
        warnings.push(
            "`refresh-interval` has no effect on a Service, whose backends announce each change".into(),
        );
    }
    if status_config_map.is_some() {
        warnings
            .push("`status-configmap` has no effect on a Service, whose own status has the address".into());
    }
    Ok(options)
}

struct NoFiles;

impl KeyFiles for NoFiles {
    fn frontend_key(&mut self, _: &Path, _: &mut Warnings) -> Result<Arc<FrontendKey>, String> {
        Err("a Service may name no file".to_owned())
    }

    fn client_key(&mut self, _: &Path) -> Result<Arc<ClientKey>, String> {
        Err("a Service may name no file; remove `client-key`".to_owned())
    }
}
