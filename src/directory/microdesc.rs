//! Reads an HSDir's Ed25519 identity from its microdescriptor.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use sha2::{Digest, Sha256};

use crate::encoding;

/// What the ring needs of a microdescriptor that has come without the name of its relay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Microdesc {
    /// The SHA-256 by which the consensus refers to it.
    pub digest: [u8; 32],
    pub identity: Option<[u8; 32]>,
}

/// Reads one microdescriptor, line by line.
#[derive(Default)]
pub struct MicrodescParser {
    hash: Sha256,
    identity: Option<[u8; 32]>,
}

impl MicrodescParser {
    /// Takes a line without its end.
    pub fn line(&mut self, line: &[u8]) {
        self.hash.update(line);
        self.hash.update(b"\n");
        if let Some(key) = line.strip_prefix(ID_LINE.as_bytes()) {
            self.identity = encoding::decode_array(key);
        }
    }

    pub fn finish(self) -> Microdesc {
        Microdesc { digest: self.hash.finalize().into(), identity: self.identity }
    }
}

/// The identity among whole lines of a microdescriptor, which may end in LF or CRLF.
pub fn identity_in(lines: &[u8]) -> Option<[u8; 32]> {
    static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(ID_LINE));
    let start = FINDER.find_iter(lines).find(|&at| at == 0 || lines[at - 1] == b'\n')?;
    let mut rest = &lines[start + ID_LINE.len()..];
    encoding::decode_array(encoding::take_line(&mut rest).trim_ascii_end())
}

const ID_LINE: &str = "id ed25519 ";
