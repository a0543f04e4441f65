//! `backup`, wherever a backend has settings.

use std::path::Path;
use std::sync::Arc;

use onionbraid::config::{
    Annotation, Candidate, Discovered, KeyFiles, Overrides, Source, Tier, WantedBackend, Warnings, resolve,
};
use onionbraid::crypto::{ClientKey, FrontendKey};

use super::files::{address, assert_says, read, read_list, service};
use crate::support::synthetic::identity;

fn tiers(backends: &[WantedBackend]) -> Vec<Tier> {
    backends.iter().map(|backend| backend.tier).collect()
}

const SECOND_IS_BACKUP: [Tier; 3] = [Tier::Primary, Tier::Backup, Tier::Primary];

#[test]
fn in_the_config_and_in_every_form_of_list() {
    let yaml = "[$1, {address: $2, backup: true}, {address: $3, backup: no}]";
    for found in [
        read(&service(&format!("instances: {yaml}"), &[])),
        read_list(yaml),
        read_list("$1\n$2 sorry backup=true\n$3 backup=false\n"),
    ] {
        let found = found.unwrap();
        assert_eq!(tiers(&found.backends), SECOND_IS_BACKUP);
        assert_eq!(found.warnings, [""; 0]);
    }
}

#[test]
fn a_value_that_is_no_switch_is_refused_with_its_line() {
    for list in ["- $1\n- {address: $2, backup: perhaps}\n", "$1\n$2 backup=perhaps\n"] {
        assert_says(&read_list(list).err().unwrap(), &["list, line 2", "neither true nor false"]);
    }
}

struct NoKeys;

impl KeyFiles for NoKeys {
    fn frontend_key(&mut self, path: &Path, _: &mut Warnings) -> Result<Arc<FrontendKey>, String> {
        Err(format!("no {path:?}"))
    }

    fn client_key(&mut self, path: &Path) -> Result<Arc<ClientKey>, String> {
        Err(format!("no {path:?}"))
    }
}

#[test]
fn in_the_annotation() {
    let mut warnings = Warnings::default();
    let text = "backends: {web2: {backup: true}, web3: {backup: false}}";
    let annotation = Annotation::parse(text, Path::new(""), &mut NoKeys, &mut warnings).unwrap();
    let config = annotation.config(Arc::new(identity(100).into()), "shop");
    let in_status = [1, 2, 3].map(|number| {
        Candidate::from(WantedBackend { name: Some(format!("web{number}").into()), ..address(number).into() })
    });
    let discovered =
        Discovered { backends: [(&Source::BalancedService, &in_status[..])].into(), ..Discovered::default() };
    let wanted = resolve(&config, &discovered, &Overrides::default(), None, &mut warnings);
    assert_eq!(tiers(&wanted.services[0].backends), SECOND_IS_BACKUP);
    assert_eq!(warnings, Warnings::default());
}
