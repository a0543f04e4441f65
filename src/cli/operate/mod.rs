//! `drain`, `undrain`, `weight`, `withdraw` and `wait`, which act on a running daemon.
//!
//! They tell it nothing directly. They write the overrides file, which the daemon follows as it does every other, and
//! they read its status to see what comes of that.

mod args;
mod backend;
mod file;
mod naming;
mod outstanding;
mod wait;
mod waiting;
mod withdraw;

pub use args::{DrainArgs, UndrainArgs, WaitArgs, WeightArgs, WithdrawArgs};
pub use backend::{drain, undrain, weight};
pub use wait::wait;
pub use withdraw::withdraw;
