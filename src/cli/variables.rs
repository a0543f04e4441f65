//! Environment variables, as supervisors set them.

use std::env;
use std::path::PathBuf;

/// A path from the environment. An empty value counts as none.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
