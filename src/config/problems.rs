//! What is wrong with the settings, in words for the operator.

use crate::crypto::OnionAddress;

/// One sentence that names the file, the place in it, what is wrong and the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

impl ConfigError {
    pub fn serves_both(backend: OnionAddress) -> Self {
        Self(format!(
            "the backend {backend} serves both a public and a private service, so a visitor of the first could read \
             the second; give the private service backends of its own"
        ))
    }
}

/// What was odd but stopped nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Warnings {
    /// About what the operator wrote. A wrong file can give any number, so only the first few are kept.
    of_settings: Vec<String>,
    /// About backends in an OnionBalancedService's status. These have a Kubernetes Event of their own.
    skipped_backends: Vec<String>,
}

impl Warnings {
    pub fn push(&mut self, warning: String) {
        self.push_with(|| warning);
    }

    /// Words the warning only if it will be kept.
    pub fn push_with(&mut self, warning: impl FnOnce() -> String) {
        match self.of_settings.len() {
            ..MAX_WARNINGS => self.of_settings.push(warning()),
            MAX_WARNINGS => self.of_settings.push("further warnings are left out".to_owned()),
            _ => {}
        }
    }

    pub fn skip_backend(&mut self, name: &str, why: &str) {
        self.skipped_backends.push(format!("skipped backend {name}: {why}"));
    }

    pub fn extend(&mut self, other: &Self) {
        for warning in &other.of_settings {
            self.push_with(|| warning.clone());
        }
        self.skipped_backends.extend_from_slice(&other.skipped_backends);
    }

    pub fn of_settings(&self) -> &[String] {
        &self.of_settings
    }

    pub fn skipped_backends(&self) -> &[String] {
        &self.skipped_backends
    }

    /// All of them, as far as they fit in the log.
    pub fn into_lines(mut self) -> Vec<String> {
        for skipped in std::mem::take(&mut self.skipped_backends) {
            self.push(skipped);
        }
        self.of_settings
    }
}

const MAX_WARNINGS: usize = 20;
