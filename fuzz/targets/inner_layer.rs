//! Any inner layer, validly signed and encrypted, as a hostile backend could make it.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onionbraid_fuzz::{SIGNER, read, rng};

fuzz_target!(|inner: &[u8]| read(&SIGNER.wrap(inner, 1, &mut rng())));
