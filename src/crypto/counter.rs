//! The revision counter of a descriptor.

use ctr::cipher::{KeyIvInit, StreamCipher, StreamCipherSeek};
use zeroize::Zeroizing;

/// From an IV of zero, this gives the keystream of tor's 128-bit counter in two thirds of the time.
type Keystream = ctr::Ctr64BE<aes::Aes256>;

/// Whose key the revision counter has. Only publishers with the same key carry on from each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum CounterKind {
    /// One key for all time periods. The counters of every period then come from one sparse set of values, by which
    /// HSDirs can recognize the service.
    Onionbalance,
    /// A key for each time period.
    #[default]
    Tor,
}

impl CounterKind {
    pub fn other(self) -> Self {
        match self {
            Self::Onionbalance => Self::Tor,
            Self::Tor => Self::Onionbalance,
        }
    }
}

/// Turns seconds into a number that grows with them but does not show the publisher's clock
/// (rend-spec, appendix F.2): a running sum over a keystream.
pub struct RevisionCounter {
    key: Zeroizing<[u8; 32]>,
    /// How many 16-bit words `sum` covers, so that the next call adds only the seconds since.
    words: u64,
    sum: u64,
}

impl RevisionCounter {
    pub(super) fn new(key: &[u8; 32]) -> Self {
        Self { key: Zeroizing::new(*key), words: 0, sum: 0 }
    }

    /// The counter `seconds` after the start of its shared random protocol run.
    pub fn at(&mut self, seconds: u64) -> u64 {
        let wanted = seconds.min(MAX_SECONDS) + 1;
        if wanted < self.words {
            self.words = 0;
            self.sum = 0;
        }
        let mut cipher = Keystream::new((&*self.key).into(), &[0; 16].into());
        cipher.seek(self.words * 2);
        let mut buffer = [0; 4096];
        while self.words < wanted {
            let count = (wanted - self.words).min(buffer.len() as u64 / 2);
            let stream = &mut buffer[..count as usize * 2];
            cipher.write_keystream(stream);
            let part: u32 =
                stream.as_chunks().0.iter().map(|word| u32::from(u16::from_le_bytes(*word))).sum();
            // tor adds one to each word, which the specification leaves out.
            self.sum += u64::from(part) + count;
            self.words += count;
        }
        self.sum
    }
}

/// Bounds the work that a wild clock or consensus can cause. Real values stay under four days.
const MAX_SECONDS: u64 = 1 << 24;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_tor_forwards_and_backwards() {
        // From tor's test_crypto_ope.c.
        let key = hex_literal::hex!("19e05891d55232c08c2cad91d612fdb9cbd6691949a0742434a76c80bc6992fe");
        let vectors =
            [(7110, 234_966_492), (12_154, 402_067_100), (82_283, 2_695_743_564), (121_132, 3_971_694_514)];
        let mut counter = RevisionCounter::new(&key);
        for (words, expected) in vectors.iter().chain(vectors.iter().rev()) {
            assert_eq!(counter.at(words - 1), *expected);
        }
    }
}
