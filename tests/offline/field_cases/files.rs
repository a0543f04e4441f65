//! One service whose files the tests of this folder write.

use onionbraid::config::WantedBackend;
use onionbraid::crypto::OnionAddress;
use onionbraid::discovery::files::load;

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::synthetic::identity;

pub fn address(number: u64) -> OnionAddress {
    identity(number).address()
}

/// Fills in `$1`, `$2` and so on with addresses.
pub fn fill(text: &str) -> String {
    (1..=6).fold(text.to_owned(), |text, number| {
        text.replace(&format!("${number}"), &address(number).to_string())
    })
}

/// A config with one service, which has a key and `settings`, and the other `files`.
pub fn service(settings: &str, files: &[(&str, &str)]) -> Install {
    let install = Install::empty();
    KeyFile::new(KeyFormat::Pem).write(&install.path("key"));
    install.write("config.yaml", &fill(&format!("services:\n- key: key\n  {settings}\n")));
    for (name, text) in files {
        install.write(name, &fill(text));
    }
    install
}

pub struct Read {
    pub backends: Vec<WantedBackend>,
    pub warnings: Vec<String>,
}

impl Read {
    pub fn names(&self) -> Vec<&str> {
        self.backends.iter().map(|backend| backend.name.as_deref().unwrap_or_default()).collect()
    }
}

pub fn read(install: &Install) -> Result<Read, String> {
    let loaded = load(&install.path("config.yaml")).map_err(|error| error.0)?;
    Ok(Read { backends: loaded.wanted.services[0].backends.clone(), warnings: loaded.warnings })
}

pub fn read_list(text: &str) -> Result<Read, String> {
    read(&service("instances-from: list", &[("list", text)]))
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(&fill(part)), "no {part:?} in {text}");
    }
}
