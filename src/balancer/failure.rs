//! The ways in which a fetch, an upload or a probe can fail.

use std::fmt;

use crate::config::{Quoting, StatusSet};
use crate::descriptor::DescriptorError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FetchFailure {
    NotFound,
    /// The HSDir holds a lower revision than one already seen.
    Outdated,
    /// Our own checks failed.
    Invalid(DescriptorError),
    /// tor's checks failed.
    Garbled,
    /// tor or the HSDir turned the request down.
    Refused,
    Unanswered,
}

impl FetchFailure {
    /// It says nothing about what the HSDir holds.
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::Refused | Self::Unanswered)
    }

    /// The HSDir served something, and it cannot be used.
    pub fn is_bad_descriptor(&self) -> bool {
        matches!(self, Self::Invalid(_) | Self::Garbled)
    }

    /// The descriptor is restricted, and we are not among its clients.
    pub fn is_about_access(&self) -> bool {
        matches!(self, Self::Invalid(error) if error.is_about_access())
    }
}

impl fmt::Display for FetchFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound => f.write_str("no descriptor found"),
            Self::Outdated => f.write_str("only an older descriptor found"),
            Self::Invalid(error) => write!(f, "unusable descriptor: {error}"),
            Self::Garbled => f.write_str("tor rejected the descriptor"),
            Self::Refused => f.write_str("request refused"),
            Self::Unanswered => f.write_str("no answer"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UploadFailure {
    /// The HSDir said no, most often because it holds a revision that is not lower.
    Rejected,
    /// tor does not know one of the HSDirs.
    UnknownRelay,
    /// tor or the HSDir gave some other error.
    Failed,
    Unanswered,
}

/// Why tor does not now hold a descriptor that a throwaway client key has decrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientKeyFailure {
    /// tor has somebody else's key for the address, which was left in place.
    ForeignKey,
    /// tor took the key, but its cache holds some other descriptor, or none.
    NothingDecrypted,
    /// The service is private, and others can use that tor.
    SharedTor,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProbeFailure {
    #[error("the connection is refused")]
    Refused,
    #[error("it cannot be reached")]
    Unreachable,
    #[error("its check-address does not resolve")]
    Unresolved,
    #[error("no answer in time")]
    Timeout,
    #[error("expected TLS, but {0}")]
    Tls(Box<str>),
    #[error("it gives no HTTP answer: {0}")]
    NotHttp(NotHttp),
    #[error("expected HTTP {expected}, but it answers with HTTP {got}")]
    Status { expected: StatusSet, got: u16 },
    #[error("{0}")]
    Body(Box<MissingText>),
    #[error("expected a body that is not compressed, but it sends a compressed one")]
    Compressed,
    #[error("it sends {} KiB without the expected answer", limit >> 10)]
    TooLong { limit: u64 },
    /// A fault on our side, which says nothing about the backend.
    #[error("the probe could not be made")]
    NotMade(Obstacle),
}

impl ProbeFailure {
    /// It came from the backend, so another circuit would bring the same.
    pub fn is_answer(&self) -> bool {
        match self {
            Self::Refused
            | Self::Tls(_)
            | Self::NotHttp(_)
            | Self::Status { .. }
            | Self::Compressed
            | Self::TooLong { .. } => true,
            Self::Body(missing) => matches!(missing.end, BodyEnd::Complete | BodyEnd::Limit),
            Self::Unreachable | Self::Unresolved | Self::Timeout | Self::NotMade(_) => false,
        }
    }

    /// A tor that stops or dies in the middle of a probe can bring it about.
    pub fn may_come_from_tor(&self) -> bool {
        match self {
            Self::Timeout | Self::Unreachable | Self::Tls(_) | Self::NotHttp(_) => true,
            // A body that has no stated length looks complete wherever it is cut.
            Self::Body(missing) => missing.end != BodyEnd::Limit,
            Self::Refused
            | Self::Unresolved
            | Self::Status { .. }
            | Self::Compressed
            | Self::TooLong { .. }
            | Self::NotMade(_) => false,
        }
    }
}

/// What came in place of an HTTP answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotHttp {
    #[error("it closes the connection")]
    Closed,
    #[error("what it sends is not HTTP/1")]
    OtherProtocol,
    #[error("its headers are too long or too many")]
    HeadTooLarge,
}

/// A body without the text that was expected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MissingText {
    expected: Excerpt,
    /// How many bytes were searched.
    length: usize,
    end: BodyEnd,
    start: Option<Excerpt>,
}

/// Why no more of a body was searched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyEnd {
    Complete,
    Limit,
    Broken,
    OutOfTime,
}

impl MissingText {
    pub fn new(expected: &str, body: &[u8], end: BodyEnd, quoting: Quoting) -> Self {
        let is_quoted = quoting == Quoting::Allowed && !body.is_empty();
        let start = is_quoted.then(|| Excerpt::of(String::from_utf8_lossy(body).trim()));
        Self { expected: Excerpt::of(expected), length: body.len(), end, start }
    }
}

impl fmt::Display for MissingText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { expected, length, end, start } = self;
        let unit = if *length == 1 { "byte" } else { "bytes" };
        write!(f, "expected {expected} in the body, but got {length} {unit} without it")?;
        f.write_str(match end {
            BodyEnd::Complete => "",
            BodyEnd::Limit => " and read no more",
            BodyEnd::Broken => " before it broke off",
            BodyEnd::OutOfTime => " before the time was up",
        })?;
        match start {
            Some(start) => write!(f, ": {start}"),
            None => Ok(()),
        }
    }
}

/// The start of any text, which is shown in quotes and with escapes, so that it cannot pass for our own words, start
/// a line or steer a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Excerpt {
    text: String,
    is_cut: bool,
}

impl Excerpt {
    const MAX_CHARACTERS: usize = 60;

    fn of(whole: &str) -> Self {
        let text: String = whole.chars().take(Self::MAX_CHARACTERS).collect();
        Self { is_cut: text.len() < whole.len(), text }
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{}", self.text, if self.is_cut { "..." } else { "" })
    }
}

/// What keeps a probe from being made. Those that only the operator can remove come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// tor's SOCKS listener closes the connection, as it does under a `SocksPolicy` that rejects us.
    SocksHangsUp,
    NoOnionTraffic,
    /// tor can have no SOCKS listener in this mode.
    SingleOnionMode,
    /// tor has no SOCKS listener that we can connect to, and opens none.
    NoSocksListener,
    ClientKeyRefused,
    /// Others can use tor's listeners, so it does not get a backend's client key.
    SharedTor,
    /// The path cannot be put into a request.
    BadPath,
    /// This process or machine is out of file descriptors, memory or ports.
    OutOfResources,
    /// This machine has no route to the `check-address`, or forbids the connection.
    NoRoute,
    ResolverDown,
    /// tor says that it has no network.
    TorOffline,
    /// tor does not answer on its control port.
    TorSilent,
    /// HSDirs are as slow to answer as the backend.
    TorSlow,
    /// There was no room for the attempts that a verdict takes.
    TooManyAttempts,
    /// The daemon was stopped, or got no processor time.
    Paused,
}
