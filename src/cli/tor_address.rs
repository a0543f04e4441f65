//! From `-s`, `-i` and `-p` to the places where tor is looked for. Each of them takes a whole address too.

use std::ffi::OsStr;
use std::path::Path;

use crate::control::Endpoint;

const DEFAULT_PORT: u16 = 9051;

/// The value of `-i` or `-p`.
#[derive(Clone)]
pub enum Address {
    Host(String),
    Port(u16),
    Whole(Endpoint),
}

pub fn parse_ip(text: &str) -> Result<Address, String> {
    if let Some(endpoint) = Endpoint::parse(text)? {
        return Ok(Address::Whole(endpoint));
    }
    let host = text.trim().trim_start_matches("tcp://").trim_matches(['[', ']']);
    if let Ok(port @ 1..) = host.parse() {
        return Ok(Address::Port(port));
    }
    Ok(Address::Host(if host.is_empty() { Endpoint::DEFAULT_HOST } else { host }.to_owned()))
}

pub fn parse_port(text: &str) -> Result<Address, String> {
    match text.trim().parse() {
        Ok(port) => Ok(Address::Port(port)),
        Err(_) => Endpoint::parse(text)?.map(Address::Whole).ok_or_else(|| Endpoint::unclear(text)),
    }
}

/// In the order in which they are tried.
pub fn endpoints(
    socket: &OsStr,
    ip: Option<&Address>,
    port: Option<&Address>,
) -> Result<Vec<Endpoint>, String> {
    let endpoints: Vec<_> = socket_endpoint(socket).into_iter().chain(port_endpoint(ip, port)?).collect();
    if endpoints.is_empty() {
        return Err("an empty --socket and --port 0 leave no way to reach tor; give one of them".to_owned());
    }
    Ok(endpoints)
}

fn socket_endpoint(socket: &OsStr) -> Option<Endpoint> {
    if socket.is_empty() {
        return None;
    }
    let spelling = socket.to_str().filter(|_| !Path::new(socket).exists());
    spelling.and_then(|text| Endpoint::parse(text).ok()?).or_else(|| Some(Endpoint::Path(socket.into())))
}

fn port_endpoint(ip: Option<&Address>, port: Option<&Address>) -> Result<Option<Endpoint>, String> {
    use Address::{Host, Port, Whole};
    let tcp = |host: &str, port: u16| (port != 0).then(|| Endpoint::Tcp { host: host.to_owned(), port });
    Ok(match (ip, port) {
        (None, None) => tcp(Endpoint::DEFAULT_HOST, DEFAULT_PORT),
        (Some(Host(host)), None) => tcp(host, DEFAULT_PORT),
        (Some(Host(host)), Some(Port(port))) => tcp(host, *port),
        (None, Some(Port(port))) | (Some(Port(port)), None | Some(Port(0))) => {
            tcp(Endpoint::DEFAULT_HOST, *port)
        }
        (None, Some(Whole(whole))) | (Some(Whole(whole)), None | Some(Port(0))) => Some(whole.clone()),
        (Some(Whole(whole @ Endpoint::Tcp { port: own, .. })), Some(Port(port))) if own == port => {
            Some(whole.clone())
        }
        _ => return Err("--ip and --port each name a control port; give only one of them".to_owned()),
    })
}
