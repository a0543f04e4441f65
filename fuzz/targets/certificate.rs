//! Any certificate body, validly signed.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onionbraid::crypto::{CertKind, SignatureChecker};
use onionbraid_fuzz::{NOW, period_key};

fuzz_target!(|body: &[u8]| {
    let key = period_key();
    let one_by_one = &mut SignatureChecker::one_by_one();
    let blinded = key.blinded.verifier().unwrap();
    _ = blinded.check(body, NOW, one_by_one);
    let verifier = blinded.check(&key.cert, NOW, one_by_one).unwrap().subject;
    let signed = [body, &key.signing.sign(body)].concat();
    let check =
        |bytes| SignatureChecker::batched(|checker| verifier.check(CertKind::AuthKey, bytes, NOW, checker));
    assert!(check(body).is_err());
    if let Ok(cert) = check(&signed) {
        assert!(cert.subject == body[7..39] && cert.expires >= NOW);
    }
});
