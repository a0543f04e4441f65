//! Any lines, under a good checksum.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onionbraid::crypto::{FrontendKey, sha3};
use onionbraid_fuzz::{NOW, PERIOD, rng};

fuzz_target!(|data: &[u8]| {
    let lines = onionbraid::encoding::lines(data).map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let body = lines.flat_map(|line| [line, b"\n"]).collect::<Vec<_>>().concat();
    let checksum: String = sha3(&[&body]).iter().map(|byte| format!("{byte:02x}")).collect();
    if let Ok(key) = FrontendKey::from_file_bytes(&[&body, &b"checksum "[..], checksum.as_bytes()].concat()) {
        _ = format!("{key:?}");
        assert!(
            key.for_period(PERIOD, NOW, &mut rng())
                .is_none_or(|found| found.blinded == key.address().blind(PERIOD))
        );
    }
});
