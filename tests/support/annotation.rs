//! Reads an `onionbraid/config` annotation with no cluster.

use std::path::Path;
use std::sync::Arc;

use onionbraid::config::{
    Annotation, Discovered, KeyFiles, Overrides, Source, WantedService, Warnings, resolve,
};
use onionbraid::crypto::{ClientKey, FrontendKey};

use super::synthetic;

/// The annotation must be right, and give no warning.
pub fn service_with(text: &str) -> Arc<WantedService> {
    let warnings = &mut Warnings::default();
    let annotation = Annotation::parse(text, Path::new(""), &mut NoKeyFiles, warnings).unwrap();
    let config = annotation.config(synthetic::key(1), "shop");
    let discovered =
        Discovered { backends: [(&Source::BalancedService, &[][..])].into(), ..Discovered::default() };
    let wanted = resolve(&config, &discovered, &Overrides::default(), None, warnings);
    assert!(warnings.of_settings().is_empty());
    wanted.services[0].clone()
}

struct NoKeyFiles;

impl KeyFiles for NoKeyFiles {
    fn frontend_key(&mut self, _: &Path, _: &mut Warnings) -> Result<Arc<FrontendKey>, String> {
        Err("there is none".to_owned())
    }

    fn client_key(&mut self, _: &Path) -> Result<Arc<ClientKey>, String> {
        Err("there is none".to_owned())
    }
}
