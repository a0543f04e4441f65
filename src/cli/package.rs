//! Where the Debian package's service keeps its files, and whether it can read them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

// These agree with deploy/systemd/onionbraid.service.
const VARIABLES: &str = "/etc/default/onionbraid";
const CONFIG: &str = "/etc/onionbraid/config.yaml";
const STATE_FOLDER: &str = "/var/lib/onionbraid";
const USER: &str = "onionbraid";

/// It need not exist.
pub fn config() -> PathBuf {
    variable("ONIONBALANCE_CONFIG").unwrap_or_else(|| CONFIG.into())
}

pub fn is_config(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|path| config().canonicalize().is_ok_and(|config| config == path))
}

pub fn tor_data() -> PathBuf {
    variable("ONIONBRAID_TOR_DATA").unwrap_or_else(|| Path::new(STATE_FOLDER).join("tor-data"))
}

/// What `onionbraid check` objects to when the service's user runs it. Only root can ask.
///
/// It is `None` too if there is no such user, as where the package is not installed.
pub fn objection_of_service() -> Option<String> {
    // systemd gives the state folder to whichever user the unit has, and a drop-in may have changed that.
    let (user, group) = match fs::metadata(STATE_FOLDER) {
        Ok(folder) if folder.uid() == 0 => return None,
        Ok(folder) => (folder.uid().to_string(), folder.gid().to_string()),
        Err(_) => (USER.to_owned(), USER.to_owned()),
    };
    let mut check = Command::new("/usr/bin/setpriv");
    check.args(["--reuid", &user, "--regid", &group, "--init-groups"]);
    check.arg(std::env::current_exe().ok()?).args(["check", "--config"]).arg(config());
    let output = check.env_clear().current_dir("/").output().ok()?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    complaints.lines().find_map(|line| line.strip_prefix("error: ")).map(str::to_owned)
}

/// As systemd reads it, the last assignment counts, and its value may be in quotes.
fn variable(name: &str) -> Option<PathBuf> {
    let text = fs::read(VARIABLES).ok()?;
    let text = String::from_utf8_lossy(&text);
    let mut assignments = text.lines().filter_map(|line| line.split_once('='));
    let (_, value) = assignments.rfind(|(found, _)| found.trim() == name)?;
    let value = value.trim().trim_matches(['"', '\'']);
    // The service's working folder is the root.
    (!value.is_empty()).then(|| Path::new("/").join(value))
}
