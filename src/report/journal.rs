//! systemd's journal, which takes a line's priority from a prefix and adds the time by itself.

use std::io;

use tracing::Level;

/// Whether standard error leads to the journal. The variable alone does not say, since a process whose output has
/// been redirected inherits it too.
pub fn is_standard_error() -> bool {
    let Some(stream) = std::env::var_os("JOURNAL_STREAM") else { return false };
    let Ok(stderr) = rustix::fs::fstat(io::stderr()) else { return false };
    stream == format!("{}:{}", stderr.st_dev, stderr.st_ino).as_str()
}

/// syslog's priority, in the form of sd-daemon(3).
pub fn prefix(level: Level) -> &'static str {
    match level {
        Level::ERROR => "<3>",
        Level::WARN => "<4>",
        Level::INFO => "<6>",
        Level::DEBUG | Level::TRACE => "<7>",
    }
}
