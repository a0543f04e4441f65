//! A scripted control port in front of a synthetic network, for faults that real tor will not show on demand.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use onionbraid::clock;
use onionbraid::crypto::{BlindedId, OnionAddress, RelayId};
use onionbraid::descriptor::{DescriptorReader, Listing};
use onionbraid::directory::NetworkView;
use onionbraid::encoding;
use onionbraid::time::Moment;
use tempfile::TempDir;

use super::circuits::{Circuits, Outcome, Profile};
use super::scripted_client::{ScriptedClient, serve_socks};
use super::synthetic::{self, Backend, Relays, Stores};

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

/// A fetch or an upload, for one HSDir.
struct Request {
    /// The bare address that tor labels its events with.
    address: String,
    blinded: BlindedId,
    hsdir: RelayId,
    /// `None` for a fetch.
    upload: Option<Arc<[u8]>>,
}

struct UnderWay {
    ends: Instant,
    request: Request,
    fails: bool,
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

    fn answer(&mut self, line: &str, data: &str) -> String {
        let words: Vec<_> = line.split(' ').collect();
        let mut servers =
            words.iter().filter_map(|word| RelayId::from_hex(word.strip_prefix("SERVER=")?.as_bytes()));
        let value = |value: &str| format!("250-{}={value}\r\n250 OK\r\n", words[1]);
        if let Some(reply) = self.client.answer(&words, self.view.current_ring().slot.period) {
            return reply;
        }
        if let (["GETINFO", "net/listeners/socks"], Some(port)) = (&words[..], self.socks_port) {
            return value(&format!("\"127.0.0.1:{port}\""));
        }
        match words[..] {
            ["PROTOCOLINFO", ..] => protocol_info("METHODS=NULL"),
            ["AUTHENTICATE" | "SETEVENTS" | "SIGNAL", ..] => OK.to_owned(),
            ["GETCONF", "TestingTorNetwork"] => "250 TestingTorNetwork=0\r\n".to_owned(),
            ["GETINFO", "dormant"] => value("0"),
            ["GETINFO", "status/enough-dir-info"] => value("1"),
            ["GETINFO", "status/bootstrap-phase"] => {
                value("NOTICE BOOTSTRAP PROGRESS=100 TAG=done SUMMARY=\"Done\"")
            }
            ["GETINFO", "consensus/valid-after"] => value(&self.relays.valid_after.to_string()),
            ["GETINFO", key @ "dir/status-vote/current/consensus-microdesc"] => {
                format!("250+{key}=\r\n{}{OK}", block(&self.consensus))
            }
            ["GETINFO", "md/all"] => {
                let all: String = self.relays.all.iter().map(|relay| relay.microdesc.as_str()).collect();
                format!("250+md/all=\r\n{}{OK}", block(&all))
            }
            ["GETINFO", "version"] => value("0.4.9.11"),
            ["GETINFO", first, ..] if first.starts_with("md/id/") => self.microdescs(&words[1..]),
            ["GETINFO", key] if key.starts_with("ns/id/") => self.router_status(key),
            ["HSFETCH", address, ..] => self.fetch(address, servers.next().unwrap_or(self.relays.all[0].id)),
            ["+HSPOST", ..] => self.post(line.split_once("HSADDRESS=").unwrap().1, servers, data),
            _ => "552 Unrecognized\r\n".to_owned(),
        }
    }

    fn router_status(&mut self, key: &str) -> String {
        let id = RelayId::from_hex(&key.as_bytes()["ns/id/".len()..]).unwrap();
        if self.departed.contains(&id) || !self.relays.all.iter().any(|relay| relay.id == id) {
            return format!("552 Unrecognized key \"{key}\"\r\n");
        }
        let entry = format!("r relay {}\ns Fast HSDir Running\n", encoding::unpadded(&id.0));
        let mut reply = format!("250+{key}=\r\n{}{OK}", block(&entry));
        if self.leaves_once_asked_about == Some(id) {
            self.departed.insert(id);
            reply += CONSENSUS_ARRIVED;
        }
        reply
    }

    fn fetch(&mut self, address: &str, hsdir: RelayId) -> String {
        if self.departed.contains(&hsdir) {
            self.is_dead = true;
            self.disconnect();
            return String::new();
        }
        let blinded = address.parse::<OnionAddress>().unwrap().blind(self.view.current_ring().slot.period);
        let id = encoding::unpadded(&blinded.0);
        let reply = format!("{OK}650 HS_DESC REQUESTED {address} NO_AUTH ${hsdir}~r {id}\r\n");
        reply + &self.begin(Request { address: address.to_owned(), blinded, hsdir, upload: None })
    }

    fn post(&mut self, address: &str, hsdirs: impl Iterator<Item = RelayId>, data: &str) -> String {
        let text: Arc<[u8]> = data.as_bytes().into();
        let blinded = synthetic::blinded_id(&text);
        self.posts += 1;
        if let Some(posted) = &mut self.posted {
            posted.push(text.clone());
        }
        let mut reply = OK.to_owned();
        for hsdir in hsdirs {
            reply += &self.begin(Request {
                address: address.to_owned(),
                blinded,
                hsdir,
                upload: Some(text.clone()),
            });
        }
        reply
    }

    /// Returns the request's events if it ends at once, and otherwise leaves it under way.
    fn begin(&mut self, request: Request) -> String {
        let now = Instant::now();
        let under_way = match self.circuits.request(Moment(now - self.started)) {
            Outcome::Answered(Duration::ZERO) => return self.reach_hsdir(&request),
            Outcome::Answered(time) => UnderWay { ends: now + time, request, fails: false },
            Outcome::Failed(time) => UnderWay { ends: now + time, request, fails: true },
            Outcome::Silent => return String::new(),
        };
        let place = self.under_way.partition_point(|earlier| earlier.ends <= under_way.ends);
        self.under_way.insert(place, under_way);
        String::new()
    }

    fn end_due_requests(&mut self) {
        while let Some(due) = self.under_way.pop_front_if(|under_way| under_way.ends <= Instant::now()) {
            let events =
                if due.fails { due.request.failed("UNEXPECTED") } else { self.reach_hsdir(&due.request) };
            self.subscribers.retain(|mut stream| stream.write_all(events.as_bytes()).is_ok());
        }
    }

    /// Has the HSDir serve or store the descriptor, and returns the events that tell of it.
    fn reach_hsdir(&mut self, request: &Request) -> String {
        let Request { address, blinded, hsdir, upload } = request;
        if let Some(text) = upload {
            if !self.stores.offer(*hsdir, text) {
                return request.failed("UPLOAD_REJECTED");
            }
            return format!("650 HS_DESC UPLOADED {address} UNKNOWN ${hsdir}~r\r\n");
        }
        let of_backend = self.descriptors.get(address).map(|text| &text[..]);
        let of_frontend = self.stores.0.get(&(*blinded, *hsdir)).map(|text| &text[..]);
        let Some(text) = of_backend.or(of_frontend) else { return request.failed("NOT_FOUND") };
        self.client.receive(address, text);
        let id = encoding::unpadded(&blinded.0);
        let received = format!("650 HS_DESC RECEIVED {address} NO_AUTH ${hsdir}~r {id}\r\n");
        received + &request.content_event(&String::from_utf8_lossy(text))
    }

    fn microdescs(&self, keys: &[&str]) -> String {
        let known: BTreeMap<_, _> =
            self.relays.all.iter().map(|relay| (relay.id, &relay.microdesc)).collect();
        let find = |key: &str| {
            known.get(&RelayId::from_hex(&key.as_bytes()[6..]).filter(|id| !self.late.contains(id))?)
        };
        let unknown: Vec<_> = keys.iter().filter(|key| find(key).is_none()).collect();
        match unknown.split_last() {
            None => {
                keys.iter()
                    .map(|key| format!("250+{key}=\r\n{}", block(find(key).unwrap())))
                    .collect::<String>()
                    + OK
            }
            Some((last, others)) => {
                let line = |separator, key| format!("552{separator}Unrecognized key \"{key}\"\r\n");
                others.iter().map(|key| line('-', key)).collect::<String>() + &line(' ', last)
            }
        }
    }
}

impl Request {
    fn failed(&self, reason: &str) -> String {
        let Self { address, hsdir, .. } = self;
        let id = encoding::unpadded(&self.blinded.0);
        let mut events = format!("650 HS_DESC FAILED {address} NO_AUTH ${hsdir}~r {id} REASON={reason}\r\n");
        if self.upload.is_none() {
            events += &self.content_event("\n");
        }
        events
    }

    fn content_event(&self, text: &str) -> String {
        let Self { address, hsdir, .. } = self;
        let id = encoding::unpadded(&self.blinded.0);
        format!("650+HS_DESC_CONTENT {address} {id} ${hsdir}~r\r\n{}650 OK\r\n", block(text))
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
