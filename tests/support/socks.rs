//! A scripted SOCKS listener, which gives each login a circuit of its own as tor does.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard};

use super::web::{forward, read_head, server};

pub struct ScriptedSocks {
    pub port: u16,
    state: Arc<Mutex<SocksState>>,
}

/// Backends are named by their onion address. Unless `site` says otherwise, each answers with HTTP 200.
#[derive(Default)]
pub struct SocksState {
    pub listener: Listener,
    pub site: Site,
    /// These keep their circuits, and no introduction to them succeeds.
    pub closed_to_new_visitors: BTreeSet<String>,
    /// How many connections it has accepted.
    pub connections: usize,
    circuits: BTreeMap<CircuitId, Circuit>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Listener {
    #[default]
    Works,
    /// As under a `SocksPolicy` that rejects the peer.
    HangsUp,
    /// It gives every request the reply "not allowed", as under `NoOnionTraffic`.
    Forbids,
}

/// What is behind every onion address.
#[derive(Clone, Copy, Default)]
pub enum Site {
    #[default]
    Answers,
    /// It does not wait for a request, and its answer arrives together with tor's reply.
    AnswersAtOnce,
    /// As with `HiddenServicePort`. Other ports are refused.
    Forwards { virtual_port: u16, to: u16 },
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CircuitId {
    backend: String,
    login: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Circuit {
    Open,
    Stalled,
}

impl ScriptedSocks {
    pub fn start(listener: Listener) -> Self {
        let state = Arc::new(Mutex::new(SocksState { listener, ..SocksState::default() }));
        let shared = state.clone();
        Self { port: server(move |stream| _ = converse(stream, &shared)), state }
    }

    pub fn state(&self) -> MutexGuard<'_, SocksState> {
        self.state.lock().unwrap()
    }
}

impl SocksState {
    /// Every circuit that is open stalls for good.
    pub fn stall_circuits(&mut self) {
        for circuit in self.circuits.values_mut() {
            *circuit = Circuit::Stalled;
        }
    }

    pub fn open_circuits(&self) -> usize {
        self.circuits.values().filter(|circuit| **circuit == Circuit::Open).count()
    }

    fn reaches_backend(&mut self, id: CircuitId) -> bool {
        if self.closed_to_new_visitors.contains(&id.backend) {
            return self.circuits.get(&id) == Some(&Circuit::Open);
        }
        *self.circuits.entry(id).or_insert(Circuit::Open) == Circuit::Open
    }
}

/// RFC 1928, with the authentication of RFC 1929.
fn converse(mut stream: TcpStream, state: &Mutex<SocksState>) -> io::Result<()> {
    state.lock().unwrap().connections += 1;
    let listener = state.lock().unwrap().listener;
    if listener == Listener::HangsUp {
        return Ok(());
    }
    let _version = read_bytes(&mut stream, 1)?;
    let _methods = read_counted(&mut stream)?;
    stream.write_all(&[5, 2])?;

    let _version = read_bytes(&mut stream, 1)?;
    let login = [read_counted(&mut stream)?, read_counted(&mut stream)?].concat();
    stream.write_all(&[1, 0])?;

    let _command = read_bytes(&mut stream, 4)?;
    let backend = String::from_utf8(read_counted(&mut stream)?).unwrap();
    let port = read_bytes(&mut stream, 2)?;
    if listener == Listener::Forbids {
        return stream.write_all(&reply(NOT_ALLOWED));
    }
    if !state.lock().unwrap().reaches_backend(CircuitId { backend, login }) {
        return io::read_to_string(stream).map(drop);
    }
    let site = state.lock().unwrap().site;
    match site {
        Site::Answers => {
            stream.write_all(&reply(SUCCEEDED))?;
            read_head(&stream);
            stream.write_all(ANSWER)
        }
        Site::AnswersAtOnce => {
            stream.write_all(&[&reply(SUCCEEDED), ANSWER].concat())?;
            io::read_to_string(stream).map(drop)
        }
        Site::Forwards { virtual_port, to } if port == virtual_port.to_be_bytes() => {
            stream.write_all(&reply(SUCCEEDED))?;
            forward(&stream, to)
        }
        Site::Forwards { .. } => stream.write_all(&reply(REFUSED)),
    }
}

fn read_bytes(stream: &mut TcpStream, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn read_counted(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let length = read_bytes(stream, 1)?[0];
    read_bytes(stream, length.into())
}

fn reply(code: u8) -> [u8; 10] {
    [5, code, 0, 1, 0, 0, 0, 0, 0, 0]
}

const SUCCEEDED: u8 = 0;
const NOT_ALLOWED: u8 = 2;
const REFUSED: u8 = 5;
const ANSWER: &[u8] = b"HTTP/1.0 200 OK\r\n\r\n";
