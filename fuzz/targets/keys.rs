//! Every kind of key file, and addresses.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onionbraid::config::key_file::{address_of_public_key, in_usual_form};
use onionbraid::crypto::{ClientId, ClientKey, FrontendKey, IdentityKey};

fuzz_target!(|bytes: &[u8]| {
    _ = FrontendKey::from_file_bytes(bytes);
    if let Ok(key) = IdentityKey::from_file_bytes(bytes) {
        let rewritten = IdentityKey::from_file_bytes(&in_usual_form(bytes).unwrap()).unwrap();
        assert_eq!(rewritten.address(), key.address());
    }
    _ = address_of_public_key(bytes);
    _ = onionbraid::control::Endpoint::parse(&String::from_utf8_lossy(bytes));
    _ = onionbraid::crypto::JoinSecrets::parse(&String::from_utf8_lossy(bytes));
    _ = ClientKey::from_file_bytes(bytes).map(|key| key.id());
    if let Ok(client) = ClientId::from_file_bytes(bytes) {
        assert_eq!(ClientId::from_file_bytes(client.file_text().as_bytes()), Ok(client));
    }
    if let Ok(address) = onionbraid::config::parse_address(&String::from_utf8_lossy(bytes)) {
        assert_eq!(address.to_string().parse(), Ok(address));
    }
});
