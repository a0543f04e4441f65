//! Environment variables, as supervisors set them.
//!
//! Compose passes an unset variable as an empty one, `docker --env-file` keeps the quotes around a value, and a value
//! from a Kubernetes Secret often ends with a line end.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::{Arg, Command};

/// An empty value of this one turns the socket off.
pub const CONTROL_SOCKET: &str = "ONIONBALANCE_TOR_CONTROL_SOCKET";
/// systemd joins a unit's folders with colons.
const FOLDER_LISTS: [&str; 2] = ["RUNTIME_DIRECTORY", "STATE_DIRECTORY"];

/// A value without the quotes and white space around it. An empty one counts as none.
pub fn variable(name: impl AsRef<OsStr>) -> Option<OsString> {
    let value = env::var_os(name)?;
    let bare = match value.as_bytes().trim_ascii() {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner,
        trimmed => trimmed,
    };
    (!bare.is_empty()).then(|| OsStr::from_bytes(bare).to_owned())
}

/// A path from the environment. Of several folders it gives the first.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    let value = variable(name)?;
    if FOLDER_LISTS.contains(&name) { env::split_paths(&value).next() } else { Some(value.into()) }
}

/// Has every flag of `command` and its subcommands read its variable as [`variable`] does.
pub fn with_tidy_variables(command: Command) -> Command {
    command.mut_args(with_tidy_variable).mut_subcommands(with_tidy_variables)
}

fn with_tidy_variable(flag: Arg) -> Arg {
    let Some(name) = flag.get_env() else { return flag };
    let raw = env::var_os(name);
    let tidy = variable(name).or_else(|| (name == CONTROL_SOCKET && raw.is_some()).then(OsString::new));
    if tidy == raw {
        return flag;
    }
    // clap takes no value in place of a variable's, so it becomes the default, which a flag overrides too.
    let flag = flag.env(None);
    match tidy {
        Some(value) => flag.default_value(&*Box::leak(value.into_boxed_os_str())),
        None => flag,
    }
}
