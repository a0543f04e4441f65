//! Every kind of key file, and addresses.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onionbraid::crypto::{ClientId, ClientKey, FrontendKey};

fuzz_target!(|bytes: &[u8]| {
    _ = FrontendKey::from_file_bytes(bytes);
    _ = ClientKey::from_file_bytes(bytes).map(|key| key.id());
    if let Ok(client) = ClientId::from_file_bytes(bytes) {
        assert_eq!(ClientId::from_file_bytes(client.file_text().as_bytes()), Ok(client));
    }
    if let Ok(address) = onionbraid::config::parse_address(&String::from_utf8_lossy(bytes)) {
        assert_eq!(address.to_string().parse(), Ok(address));
    }
});
