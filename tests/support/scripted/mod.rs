//! A scripted control port in front of a synthetic network, for faults that real tor will not show on demand.

mod answers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use onionbraid::clock;
use onionbraid::crypto::{OnionAddress, RelayId};
use onionbraid::descriptor::{DescriptorReader, Listing};
use onionbraid::directory::NetworkView;
use tempfile::TempDir;

use self::answers::UnderWay;
use super::circuits::{Circuits, Profile};
use super::scripted_client::{ScriptedClient, serve_socks};
use super::synthetic::{Backend, Relays, Stores};

pub struct ScriptedTor {
    state: Arc<Mutex<State>>,
    dir: TempDir,
}

/// Sees each command line first, and may give the whole answer in place of the usual one.
type Script = Box<dyn FnMut(&str) -> Option<String> + Send>;

pub struct State {
    pub relays: Relays,
    pub view: Arc<NetworkView>,
    /// Relays whose microdescriptor tor has not got yet.
    pub late: BTreeSet<RelayId>,
    /// Relays that tor's consensus lacks, though the one that the daemon has read lists them. A caching tor still has
    /// their descriptors, and dies of an `HSFETCH` that names one.
    pub departed: BTreeSet<RelayId>,
    /// It hangs up on every connection.
    pub is_dead: bool,
    /// A relay that leaves the consensus just after tor has next answered that it is in it.
    pub leaves_once_asked_about: Option<RelayId>,
    /// Backends' descriptors by bare address, which every HSDir serves.
    pub descriptors: BTreeMap<String, Vec<u8>>,
    pub stores: Stores,
    pub client: ScriptedClient,
    socks_port: Option<u16>,
    /// Every command line so far.
    pub commands: Vec<String>,
    /// How many uploads it has answered in the usual way.
    pub posts: usize,
    /// If set, it gains the text of each of them.
    pub posted: Option<Vec<Arc<[u8]>>>,
    pub script: Script,
    /// They decide when each fetch and upload ends, and whether it is lost.
    pub circuits: Circuits,
    /// If set, it writes its replies no faster than this.
    pub bytes_per_second: Option<usize>,
    started: Instant,
    /// The fetches and uploads that have yet to end, with the earliest first.
    under_way: VecDeque<UnderWay>,
    consensus: String,
    connections: Vec<UnixStream>,
    /// The connections that have asked for events.
    subscribers: Vec<UnixStream>,
}

impl ScriptedTor {
    pub fn start(relays: u64, backends: &[Backend]) -> Self {
        let tor = Self::stopped(relays, backends);
        tor.listen();
        tor
    }

    pub fn stopped(relays: u64, backends: &[Backend]) -> Self {
        let relays = Relays::new(relays, clock::wall());
        let mut state = State {
            view: relays.view(),
            consensus: relays.consensus(),
            relays,
            late: BTreeSet::new(),
            departed: BTreeSet::new(),
            is_dead: false,
            leaves_once_asked_about: None,
            descriptors: BTreeMap::new(),
            stores: Stores::default(),
            client: ScriptedClient::default(),
            socks_port: None,
            commands: Vec::new(),
            posts: 0,
            posted: None,
            script: Box::new(|_| None),
            circuits: Circuits::new(Profile::Instant, 0),
            bytes_per_second: None,
            started: Instant::now(),
            under_way: VecDeque::new(),
            connections: Vec::new(),
            subscribers: Vec::new(),
        };
        for backend in backends {
            state.serve(backend);
        }
        Self { state: Arc::new(Mutex::new(state)), dir: super::scratch() }
    }

    /// From here on, fetches and uploads take real time and are lost as `profile` says.
    pub fn slow_down(&self, profile: Profile, seed: u64) {
        self.state().circuits = Circuits::new(profile, seed);
        let state = self.state.clone();
        let dir = self.dir.path().to_owned();
        std::thread::spawn(move || end_requests_in_time(&state, &dir));
    }

    /// Opens a SOCKS listener. Every backend answers at its own address, and all but `with_wrong_ob_config` under a
    /// frontend's.
    pub fn open_socks(&self, with_wrong_ob_config: &[Backend]) {
        let shared = self.state.clone();
        let port = super::web::server(move |stream| {
            let peer = stream.try_clone().unwrap();
            _ = serve_socks(stream, |address| {
                if shared.lock().unwrap().client.is_slow {
                    std::thread::sleep(Duration::from_millis(rand::random_range(500..=1500)));
                }
                if shared.lock().unwrap().client.silent_backends.contains(&address) {
                    _ = io::read_to_string(&peer);
                }
                let state = shared.lock().unwrap();
                let is_backend = state.descriptors.contains_key(&address.bare());
                !state.client.is_every_backend_dead && (is_backend || state.client.reaches_frontend(&address))
            });
        });
        let mut state = self.state();
        state.socks_port = Some(port);
        state.client.deaf_points =
            with_wrong_ob_config.iter().flat_map(|backend| backend.listing.points.clone()).collect();
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("control")
    }

    pub fn listen(&self) {
        self.listen_at(&self.socket());
    }

    pub fn listen_at(&self, path: &Path) {
        let listener = UnixListener::bind(path).unwrap();
        let state = self.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                state.lock().unwrap().connections.push(stream.try_clone().unwrap());
                let state = state.clone();
                std::thread::spawn(move || converse(&stream, &state));
            }
        });
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn script(&self, script: impl FnMut(&str) -> Option<String> + Send + 'static) {
        self.state().script = Box::new(script);
    }

    /// Whether any HSDir holds a descriptor of that address that needs no client key.
    pub fn is_readable_by_anyone(&self, address: &OnionAddress) -> bool {
        let state = self.state();
        state.view.rings.iter().any(|ring| {
            let reader = DescriptorReader::new(address, ring.slot.period);
            let mut held = state.stores.0.iter().filter(|((blinded, _), _)| blinded == reader.blinded());
            held.any(|(_, text)| reader.verify(text, clock::wall()).is_ok())
        })
    }

    pub fn count(&self, command: &str) -> usize {
        self.state().commands.iter().filter(|line| line.starts_with(command)).count()
    }

    /// Waits until every responsible HSDir of both periods lists points of each backend, and no others. Each must have
    /// two or more, if eight points have room for that.
    #[track_caller]
    pub fn await_published(&self, frontend: &OnionAddress, backends: &[Backend]) -> Listing {
        let fewest = if backends.len() <= 4 { 2 } else { 1 };
        super::wait_for("complete publication", 30, || {
            let listing = self.state().published(frontend)?;
            let counts: Vec<_> = backends.iter().map(|backend| backend.points_in(&listing)).collect();
            let lists_each = counts.iter().all(|count| *count >= fewest);
            let lists_no_other = counts.iter().sum::<usize>() == listing.points.len();
            (lists_each && lists_no_other).then_some(listing)
        })
    }
}

impl State {
    pub fn serve(&mut self, backend: &Backend) {
        self.descriptors
            .insert(backend.address().bare(), backend.descriptor(self.view.current_ring().slot.period));
    }

    /// Makes a consensus of `relays` as they now are, and announces it.
    pub fn vote(&mut self) {
        self.relays.valid_after.0 += 1;
        self.view = self.relays.view();
        self.consensus = self.relays.consensus();
        self.emit(CONSENSUS_ARRIVED);
    }

    pub fn emit(&mut self, text: &str) {
        self.connections.retain(|mut stream| stream.write_all(text.as_bytes()).is_ok());
    }

    pub fn disconnect(&mut self) {
        self.subscribers.clear();
        for stream in self.connections.drain(..) {
            _ = stream.shutdown(Shutdown::Both);
        }
    }

    /// The listing, if all the responsible HSDirs of both periods hold the same one.
    pub fn published(&self, frontend: &OnionAddress) -> Option<Listing> {
        let mut listings = Vec::new();
        for ring in &self.view.rings {
            let reader = DescriptorReader::new(frontend, ring.slot.period);
            let held = ring
                .store_set(reader.blinded())
                .into_iter()
                .map(|hsdir| self.stores.0.get(&(*reader.blinded(), hsdir)));
            for text in held.collect::<Option<BTreeSet<_>>>()? {
                listings.push(reader.verify(text, clock::wall()).unwrap().listing);
            }
        }
        listings.dedup();
        listings.pop().filter(|_| listings.is_empty())
    }
}

/// Returns once the port's folder is gone.
fn end_requests_in_time(state: &Mutex<State>, dir: &Path) {
    while dir.exists() {
        state.lock().unwrap().end_due_requests();
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn converse(stream: &UnixStream, state: &Mutex<State>) {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    while let Some(line) = lines.next() {
        let mut data = String::new();
        if line.starts_with('+') {
            data = lines.by_ref().take_while(|line| line != ".").map(|line| line + "\n").collect();
        }
        // Held while writing, so that no event lands inside a reply.
        let mut state = state.lock().unwrap();
        if state.is_dead {
            return state.disconnect();
        }
        let answer = (state.script)(&line).unwrap_or_else(|| state.answer(&line, &data));
        if line.starts_with("SETEVENTS") {
            state.subscribers.push(stream.try_clone().unwrap());
        }
        state.commands.push(line);
        if write_at_pace(stream, answer.as_bytes(), state.bytes_per_second).is_err() {
            return;
        }
    }
}

fn write_at_pace(mut stream: &UnixStream, bytes: &[u8], bytes_per_second: Option<usize>) -> io::Result<()> {
    let Some(bytes_per_second) = bytes_per_second else { return stream.write_all(bytes) };
    for chunk in bytes.chunks(bytes_per_second / 10) {
        stream.write_all(chunk)?;
        std::thread::sleep(Duration::from_secs_f64(chunk.len() as f64 / bytes_per_second as f64));
    }
    Ok(())
}

pub fn protocol_info(auth: &str) -> String {
    format!("250-PROTOCOLINFO 1\r\n250-AUTH {auth}\r\n250-VERSION Tor=\"0.4.9.11\"\r\n{OK}")
}

pub fn block(text: &str) -> String {
    text.replace('\n', "\r\n") + ".\r\n"
}

pub const OK: &str = "250 OK\r\n";
const CONSENSUS_ARRIVED: &str = "650 STATUS_CLIENT NOTICE CONSENSUS_ARRIVED\r\n";
