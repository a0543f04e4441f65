//! Checks the signatures in a document as it is read, in one batch if they are all good.

use ed25519_dalek::{Signature, Verifier, VerifyingKey};

use super::batch::Batch;

/// Verifies each signature that it is shown, either at once or in a batch at the end.
pub struct SignatureChecker(Mode);

enum Mode {
    OneByOne,
    /// Each is taken for good, and kept for a check at the end.
    Batched(Batch),
}

impl SignatureChecker {
    pub fn one_by_one() -> Self {
        Self(Mode::OneByOne)
    }

    /// Gives what `read` would with [`Self::one_by_one`], and the signatures cost a third as much. The one difference
    /// is that it may pass an oddly made signature of the key's own holder, as `Batch::holds` explains.
    ///
    /// `read` is first run as if every signature were good. If one is not, that result is dropped and `read` is run
    /// again. So it must have no effect but its result, and must be safe on forged input.
    pub fn batched<T>(read: impl Fn(&mut Self) -> T) -> T {
        let mut checker = Self(Mode::Batched(Batch::default()));
        let if_all_are_good = read(&mut checker);
        match checker.0 {
            Mode::Batched(batch) if batch.holds() => if_all_are_good,
            _ => read(&mut Self::one_by_one()),
        }
    }

    /// `message` comes in parts, which are joined.
    pub(super) fn accepts(&mut self, key: &VerifyingKey, message: &[&[u8]], signature: &[u8; 64]) -> bool {
        let signature = Signature::from_bytes(signature);
        match &mut self.0 {
            Mode::OneByOne => key.verify(&message.concat(), &signature).is_ok(),
            Mode::Batched(batch) => batch.add(key, message, &signature).is_ok(),
        }
    }
}
