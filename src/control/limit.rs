//! What can keep a tor that is running well from serving us.

/// It lasts until the operator changes tor, or the filter before its control port.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Limit {
    #[error(
        "the control port refuses `{command}` with error {code}; if a filter such as onion-grater stands before \
         tor, allow that command in it"
    )]
    Refuses { command: String, code: u16 },
    #[error(
        "this tor does not know `{0}`; upgrade it to 0.4.3 or later, or, if a filter stands before it, allow that \
         command"
    )]
    TooOld(&'static str),
    #[error(
        "tor keeps no microdescriptors for us to find the HSDirs by; remove `UseMicrodescriptors 0` from its torrc \
         and restart it, or use --spawn-tor"
    )]
    NoMicrodescriptors,
}

impl Limit {
    pub(super) fn refuses(command: &str, code: u16) -> Self {
        Self::Refuses { command: command.to_owned(), code }
    }
}
