//! Where a control port is, in the spellings of torrc and of `ControlPortWriteToFile`.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use crate::config::{decode_text, read_file};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// A control socket, or the file in which tor writes where it listens.
    Path(PathBuf),
    /// `host` is a name, or an IP address without brackets.
    Tcp { host: String, port: u16 },
}

impl Endpoint {
    /// Takes `HOST:PORT`, `[IPv6]:PORT`, `unix:PATH` and a path with a slash. Any of these may be a URL, or have
    /// torrc's flags after it. `None` for other text, such as a host or a port alone.
    pub fn parse(text: &str) -> Result<Option<Self>, String> {
        let text = text.trim();
        if let Some(rest) = text.strip_prefix("unix:") {
            let path = match rest.strip_prefix('"') {
                Some(quoted) => quoted.split('"').next(),
                None => rest.strip_prefix("//").unwrap_or(rest).split_whitespace().next(),
            };
            return path.map(|path| Some(Self::Path(path.into()))).ok_or_else(|| Self::unclear(text));
        }
        let address = text.strip_prefix("tcp://").map_or(text, |rest| rest.trim_end_matches('/'));
        if address.contains('/') {
            return Ok(Some(Self::Path(text.into())));
        }
        let address = address.split_whitespace().next().unwrap_or_default();
        let without_zone = address.trim_matches(['[', ']']).split('%').next().unwrap_or_default();
        let is_ipv6_alone = without_zone.parse::<Ipv6Addr>().is_ok() && !address.contains("]:");
        if !address.contains(':') || is_ipv6_alone {
            return Ok(None);
        }
        Self::host_and_port(address).map(Some).ok_or_else(|| Self::unclear(text))
    }

    /// The error for text that names no endpoint.
    pub fn unclear(text: &str) -> String {
        if text.rsplit(':').next().is_some_and(|port| port.eq_ignore_ascii_case("auto")) {
            return "tor picks that port anew at each start; add `ControlPortWriteToFile FILE` to its torrc, and give \
                    that file with -s"
                .to_owned();
        }
        "write it like 9051, 127.0.0.1:9051 or unix:/run/tor/control".to_owned()
    }

    /// The listeners in the file of `ControlPortWriteToFile`. The error does not quote it, since it may be a secret.
    pub(super) fn listed_in(file: &Path) -> Result<Vec<Self>, String> {
        let text = decode_text(&read_file(file, MAX_PORT_FILE).map_err(|error| error.to_string())?);
        let listener = |line: &str| match line.trim().split_once('=')? {
            ("PORT", address) => Self::host_and_port(address),
            ("UNIX_PORT", path) => Some(Self::Path(path.into())),
            _ => None,
        };
        let listeners: Vec<_> = text.lines().filter_map(listener).collect();
        if listeners.is_empty() {
            return Err("it is no socket, and has no PORT= line as from ControlPortWriteToFile".to_owned());
        }
        Ok(listeners)
    }

    fn host_and_port(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = if host.is_empty() { Self::DEFAULT_HOST } else { host.trim_matches(['[', ']']) };
        Some(Self::Tcp { host: host.to_owned(), port: port.parse().ok().filter(|port| *port != 0)? })
    }

    pub const DEFAULT_HOST: &str = "127.0.0.1";
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
        }
    }
}

const MAX_PORT_FILE: u64 = 4 << 10;
