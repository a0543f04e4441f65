//! A descriptor as an HSDir could serve it.

#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &[u8]| onionbraid_fuzz::read(text));
