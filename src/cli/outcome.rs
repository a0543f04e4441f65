//! How a command ends.

use std::error::Error;
use std::process::ExitCode;

/// The exit code, or an error that is shown to the user before the process exits with code 1.
pub type Outcome = Result<ExitCode, Box<dyn Error>>;
