//! Has the linker put the code that a running daemon needs in one place. `code-order.ld` says why.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=code-order.ld");
    let is_release = env::var("PROFILE").is_ok_and(|profile| profile == "release");
    let is_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux");
    // GNU ld and lld take the script, but mold does not.
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let has_chosen_linker = flags.contains("-fuse-ld") || flags.contains("--ld-path");
    if is_release && is_linux && !has_chosen_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/code-order.ld", env!("CARGO_MANIFEST_DIR"));
    }
}
