//! Reads an HSDir's Ed25519 identity from its microdescriptor.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use sha2::{Digest, Sha256};

use crate::encoding;

/// What the ring needs of a microdescriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Microdesc {
    /// The SHA-256 by which the consensus refers to it.
    pub digest: [u8; 32],
    pub identity: Option<[u8; 32]>,
}

/// Reads one microdescriptor, in pieces.
#[derive(Default)]
pub struct MicrodescParser {
    hash: Sha256,
    identity: Option<[u8; 32]>,
}

impl MicrodescParser {
    /// Takes any number of whole lines.
    pub fn feed(&mut self, text: &[u8]) {
        static ID_LINE: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("id ed25519 "));
        self.hash.update(text);
        if let Some(start) = ID_LINE.find_iter(text).find(|&at| at == 0 || text[at - 1] == b'\n') {
            let mut rest = &text[start + ID_LINE.needle().len()..];
            self.identity = encoding::decode_array(encoding::take_line(&mut rest));
        }
    }

    pub fn finish(self) -> Microdesc {
        Microdesc { digest: self.hash.finalize().into(), identity: self.identity }
    }
}
