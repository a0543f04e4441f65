//! Any certificate body, validly signed.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onionbraid::crypto::CertKind;
use onionbraid_fuzz::{NOW, period_key};

fuzz_target!(|body: &[u8]| {
    let key = period_key();
    _ = key.blinded.check(body, NOW);
    let verifier = key.blinded.check(&key.cert, NOW).unwrap().subject;
    let signed = [body, &key.signing.sign(body)].concat();
    assert!(verifier.checker(vec![body]).check(CertKind::AuthKey, body, NOW).is_err());
    if let Ok(cert) = verifier.checker(vec![&signed]).check(CertKind::AuthKey, &signed, NOW) {
        assert!(cert.subject == body[7..39] && cert.expires >= NOW);
    }
});
