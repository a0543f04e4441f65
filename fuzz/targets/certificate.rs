//! Any certificate body, validly signed.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onionbraid::crypto::CertKind;
use onionbraid_fuzz::{NOW, period_key};

fuzz_target!(|body: &[u8]| {
    let key = period_key();
    let blinded = key.blinded.verifier().unwrap();
    assert!(blinded.check(body, NOW).is_err() || body == key.cert);
    let signing_key = blinded.check(&key.cert, NOW).unwrap();
    let check = |bytes| signing_key.subject().check(CertKind::AuthKey, bytes, NOW);
    let signed = [body, &key.signing.sign(body)].concat();
    assert!(check(body).is_err());
    if let Ok(cert) = check(&signed) {
        assert!(*cert.subject() == body[7..39] && cert.expires() >= NOW);
    }
});
