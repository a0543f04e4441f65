//! The async runtime, for the commands that talk to tor.

use super::outcome::Outcome;

pub fn block_on(work: impl Future<Output = Outcome>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name lookup or a file read may be stuck, and must not delay the exit.
    runtime.shutdown_background();
    outcome
}
