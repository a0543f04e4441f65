//! What a health check asks of a web server, and what it expects of the answer.

use std::fmt;
use std::net::Ipv6Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rustls::pki_types::ServerName;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HttpCheck {
    /// Fit for an HTTP request line.
    pub path: String,
    /// In place of the frontend's address.
    pub host: Option<Host>,
    pub statuses: StatusSet,
    /// Text that the body must hold. It is never empty. Without it, the body is not read.
    pub body: Option<Arc<str>>,
    pub quoting: Quoting,
}

/// Whether a failure may quote the body that came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Quoting {
    Allowed,
    /// Whoever wrote the check may have no right to read all that the daemon can reach.
    Forbidden,
}

/// The site that a probe asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    /// As it was written, with any port. Fit for a header.
    pub header: String,
    /// For TLS, which sends it unless it is an IP address.
    pub server_name: ServerName<'static>,
}

impl Host {
    /// Takes a name or an IP address, with or without a port, as a URL has them.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let is_port = |port: &str| !port.starts_with('+') && port.parse().is_ok_and(|port: u16| port != 0);
        let name = match text.rsplit_once(':') {
            Some((name, port)) if is_port(port) => name,
            _ => text,
        };
        let server_name = match name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(address) => address.parse::<Ipv6Addr>().ok().map(ServerName::from),
            None if name.contains(':') => None,
            None => ServerName::try_from(name.to_owned()).ok(),
        };
        let server_name = server_name.ok_or_else(|| {
            format!("`host` is {text:?}; write it like shop.example or shop.example:8443, in ASCII")
        })?;
        Ok(Self { header: text.to_owned(), server_name })
    }
}

/// HTTP status codes, as ranges in order that do not touch. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StatusSet(Arc<[RangeInclusive<u16>]>);

impl StatusSet {
    pub(super) fn new(mut ranges: Vec<RangeInclusive<u16>>) -> Option<Self> {
        ranges.sort_by_key(|range| *range.start());
        let mut merged: Vec<RangeInclusive<u16>> = Vec::new();
        for range in ranges {
            match merged.last_mut() {
                Some(last) if *range.start() <= last.end() + 1 => {
                    *last = *last.start()..=*last.end().max(range.end());
                }
                _ => merged.push(range),
            }
        }
        (!merged.is_empty()).then(|| Self(merged.into()))
    }

    pub fn contains(&self, status: u16) -> bool {
        self.0.iter().any(|range| range.contains(&status))
    }
}

impl Default for StatusSet {
    fn default() -> Self {
        Self(Arc::new([200..=399]))
    }
}

/// As in "200-204, 301 or 401".
impl fmt::Display for StatusSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, range) in self.0.iter().enumerate() {
            let separator = match index {
                0 => "",
                _ if index + 1 == self.0.len() => " or ",
                _ => ", ",
            };
            write!(f, "{separator}{}", range.start())?;
            if range.end() != range.start() {
                write!(f, "-{}", range.end())?;
            }
        }
        Ok(())
    }
}
