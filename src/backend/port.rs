//! A `--port`: the port that visitors ask for, and its target.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{self, PathBuf};
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VirtualPort {
    pub(super) number: u16,
    pub(super) target: Target,
}

/// Where the application is, as the operator has written it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Fixed(Destination),
    Named { host: String, port: u16 },
}

/// Where tor connects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Destination {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// A `HiddenServicePort` line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Forward {
    pub virtual_port: u16,
    pub destination: Destination,
}

impl FromStr for VirtualPort {
    type Err = String;

    /// What is left out has tor's default: the host is 127.0.0.1, and the target's port is the virtual one.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        // A torrc has a space where we have the sign.
        let (number, target) = text.split_once(['=', ' ']).unwrap_or((text, text));
        let number = parse_port(number.trim())?;
        Ok(Self { number, target: parse_target(target.trim_start_matches(['=', ' ']), number)? })
    }
}

fn parse_target(text: &str, usual_port: u16) -> Result<Target, String> {
    let at = |ip: IpAddr, port| Target::Fixed(Destination::Tcp(SocketAddr::new(ip, port)));
    if let Some(path) = text.strip_prefix("unix:").or(text.starts_with(['/', '.']).then_some(text)) {
        return parse_socket(path).map(|path| Target::Fixed(Destination::Unix(path)));
    }
    if text.contains("://") {
        return Err(format!("tor passes bytes on as they come, so it takes no URL; {FORMS}"));
    }
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(at(Ipv4Addr::LOCALHOST.into(), parse_port(text)?));
    }
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, parse_port(port)?),
        _ => (text, usual_port),
    };
    let in_brackets = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    match in_brackets.unwrap_or(host).parse::<IpAddr>() {
        Ok(ip) if ip.is_ipv4() || in_brackets.is_some() => Ok(at(ip, port)),
        _ if host.contains(':') => Err("write an IPv6 address in brackets, as in 80=[::1]:8080".to_owned()),
        _ => Ok(Target::Named { host: parse_host_name(host)?, port }),
    }
}

fn parse_port(text: &str) -> Result<u16, String> {
    let port = text.parse().ok().filter(|port| *port != 0);
    port.ok_or_else(|| format!("{text:?} is not a port from 1 to 65535; {FORMS}"))
}

fn parse_host_name(text: &str) -> Result<String, String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    // The resolver would take a mistyped address such as 10.0.1 for 10.0.0.1.
    let is_numeric = name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if is_numeric || !name.split('.').all(is_label) {
        return Err(format!("{text:?} is neither a host name nor an IP address; {FORMS}"));
    }
    if name.ends_with(".onion") {
        return Err("tor cannot forward to an onion address; give the application's own host".to_owned());
    }
    Ok(text.to_owned())
}

fn parse_socket(text: &str) -> Result<PathBuf, String> {
    let bare = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text);
    let path = path::absolute(bare).map_err(|_| format!("the socket has no path; {FORMS}"))?;
    if path.as_os_str().len() > LONGEST_SOCKET_PATH {
        return Err(format!(
            "a socket's path can have {LONGEST_SOCKET_PATH} bytes, and {} has more",
            path.display()
        ));
    }
    Ok(path)
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

const FORMS: &str = "write it like 80=web:8080, 80=127.0.0.1:8080 or 80=unix:/run/site.sock";
const LONGEST_SOCKET_PATH: usize = 107;

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> String {
        match text.parse() {
            Ok(VirtualPort { number, target: Target::Fixed(destination) }) => {
                format!("{number} {destination}")
            }
            Ok(VirtualPort { number, target: Target::Named { host, port } }) => {
                format!("{number} name {host} {port}")
            }
            Err(why) => why,
        }
    }

    #[test]
    fn every_form_of_a_target_is_read() {
        for (text, meaning) in [
            ("80", "80 127.0.0.1:80"),
            ("80=8080", "80 127.0.0.1:8080"),
            ("80=10.0.0.7", "80 10.0.0.7:80"),
            (" 80 = 10.0.0.7:8080\n", "80 10.0.0.7:8080"),
            ("80 10.0.0.7:8080", "80 10.0.0.7:8080"),
            ("443=[fd00::7]", "443 [fd00::7]:443"),
            ("443=[::1]:8443", "443 [::1]:8443"),
            ("80=web", "80 name web 80"),
            ("80=my_app.Shop.svc.:8080", "80 name my_app.Shop.svc. 8080"),
            ("80=unix:/run/a=b c.sock", "80 unix:/run/a=b c.sock"),
            ("80=unix:\"/run/site.sock\"", "80 unix:/run/site.sock"),
            ("80=/run/site.sock", "80 unix:/run/site.sock"),
        ] {
            assert_eq!(read(text), meaning, "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        let too_long = format!("80=/{}", "s".repeat(LONGEST_SOCKET_PATH));
        for (text, complaint) in [
            ("", "not a port"),
            ("80=", "not a port"),
            ("0=web", "not a port"),
            ("80:8080", "not a port"),
            ("web:8080", "not a port"),
            ("80=web:65536", "not a port"),
            ("80=web:80\nSocksPort 9050", "not a port"),
            ("80=web\nSocksPort 9050", "neither a host name"),
            ("80=10.0.1:80", "neither a host name"),
            ("80=:8080", "neither a host name"),
            ("80=::1", "in brackets"),
            ("80=fd00::7:8080", "in brackets"),
            ("80=http://web:8080", "no URL"),
            ("80=abc.ONION.:80", "onion address"),
            ("80=unix:", "no path"),
            (&too_long, "107 bytes"),
        ] {
            assert!(read(text).contains(complaint), "{text}: {}", read(text));
        }
    }
}
