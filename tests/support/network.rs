//! A private Tor network, on loopback unless it is given another address: real tor processes that know only each other.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::net::Ipv4Addr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use onionbraid::clock;
use onionbraid::crypto::{OnionAddress, TimePeriod};
use onionbraid::descriptor::{Descriptor, DescriptorReader};
use onionbraid::time::UnixTime;
use tempfile::TempDir;

use super::controller::Controller;
use super::keys::{KeyFile, KeyFormat};
use super::process::{Process, free_port, run};
use super::{scratch, wait_for, wait_until, web};

/// Seconds between votes. onionbalance's `--is-testnet` works with no other value.
pub const VOTE: u64 = 20;
pub const PERIOD: u64 = 24 * VOTE;
pub const RELAYS: usize = 12;
const AUTHORITIES: usize = 3;

pub struct Network {
    authorities: Vec<Tor>,
    relays: Mutex<Vec<Tor>>,
    authority_lines: String,
    nodes: AtomicUsize,
    dir: TempDir,
}

pub struct Tor {
    pub process: Process,
    pub dir: PathBuf,
}

/// An onion service that is ready to stand behind a frontend. Its page is its name.
#[derive(Clone)]
pub struct Site {
    pub name: String,
    pub address: OnionAddress,
    pub dir: PathBuf,
    pub torrc: String,
    pub app: Arc<web::App>,
}

impl Network {
    /// Returns at once; see [`Self::await_ready`].
    pub fn launch() -> Self {
        Self::launch_on(Ipv4Addr::LOCALHOST)
    }

    /// Its relays listen on `ip`, which must belong to a network namespace that the test has made.
    pub fn launch_on(ip: Ipv4Addr) -> Self {
        let mut network = Self {
            authorities: Vec::new(),
            relays: Mutex::default(),
            authority_lines: String::new(),
            nodes: 0.into(),
            dir: scratch(),
        };
        let mut authorities = Vec::new();
        for _ in 0..AUTHORITIES {
            let authority =
                Authority { dir: network.folder("authority"), or_port: free_port(), dir_port: free_port() };
            network.authority_lines += &make_authority(ip, &authority);
            authorities.push(authority);
        }
        for Authority { dir, or_port, dir_port } in authorities {
            let mut torrc = relay_torrc_on(ip, or_port) + &format!("DirPort {ip}:{dir_port}\n{AUTHORITY}");
            for (option, seconds) in [("VotingInterval", VOTE), ("VoteDelay", 2), ("DistDelay", 2)] {
                torrc += &format!("V3Auth{option} {seconds}\nTestingV3AuthInitial{option} {seconds}\n");
            }
            network.authorities.push(network.start_in(dir, &torrc));
        }
        for _ in AUTHORITIES..RELAYS {
            network.plain_relays().push(network.start("relay", &relay_torrc_on(ip, free_port())));
        }
        network
    }

    /// Waits until every authority serves a consensus with all relays as HSDirs.
    pub fn await_ready(&self, mut progress: impl FnMut(usize)) {
        wait_until("every relay to be an HSDir", 240, || {
            let hsdirs = |authority: &Tor| {
                let consensus =
                    fs::read_to_string(authority.dir.join("cached-microdesc-consensus")).unwrap_or_default();
                consensus.lines().filter(|line| line.starts_with("s ") && line.contains(" HSDir")).count()
            };
            let fewest = self.authorities.iter().map(hsdirs).min().unwrap();
            progress(fewest);
            fewest == RELAYS
        });
    }

    pub fn fingerprints(&self) -> Vec<String> {
        self.authorities.iter().chain(&*self.plain_relays()).map(|relay| fingerprint(&relay.dir)).collect()
    }

    /// Those that are not authorities.
    pub fn plain_relays(&self) -> MutexGuard<'_, Vec<Tor>> {
        self.relays.lock().unwrap()
    }

    /// A new private folder that goes away with the network.
    pub fn folder(&self, role: &str) -> PathBuf {
        let dir = self.dir.path().join(format!("{role}{}", self.nodes.fetch_add(1, Ordering::Relaxed)));
        DirBuilder::new().mode(0o700).create(&dir).unwrap();
        dir
    }

    /// What any tor needs in its torrc to join this network and no other.
    pub fn torrc(&self) -> String {
        format!("{COMMON}{}", self.authority_lines)
    }

    /// Starts a tor with a control socket and, unless `extra` gives one, no SOCKS port.
    pub fn start(&self, role: &str, extra: &str) -> Tor {
        self.start_in(self.folder(role), extra)
    }

    fn start_in(&self, dir: PathBuf, extra: &str) -> Tor {
        let path = dir.display();
        let pid = std::process::id();
        let own =
            format!("DataDirectory {path}\nControlSocket {path}/control\n__OwningControllerProcess {pid}\n");
        let socks = if extra.contains("SocksPort") { "" } else { "SocksPort 0\n" };
        fs::write(dir.join("torrc"), format!("{}{own}{socks}{extra}\n", self.torrc())).unwrap();
        Tor { process: Tor::spawn(&dir), dir }
    }

    /// A bootstrapped client that has never seen a descriptor.
    pub fn client(&self) -> Tor {
        self.client_with("")
    }

    pub fn client_with(&self, extra: &str) -> Tor {
        let client = self.start("client", &format!("SocksPort auto\n{extra}"));
        client.await_bootstrap();
        client
    }

    /// A new client with these torrc lines fetches a descriptor, cannot read it, and gets no page.
    #[track_caller]
    pub fn assert_shut_out(&self, torrc: &str, address: OnionAddress) {
        let client = self.client_with(torrc);
        wait_until("tor to say that it cannot read the descriptor", 180, || {
            assert!(web::visit(client.socks_port(), &address.to_string()).is_err(), "it got the page");
            let log = client.process.log();
            ["Fail to decrypt descriptor", "Can't decrypt the descriptor"]
                .iter()
                .any(|words| log.contains(words))
        });
    }

    pub fn site(&self, name: &str, frontends: &[OnionAddress]) -> Site {
        let dir = self.folder("site");
        let key = KeyFile::new(KeyFormat::Tor);
        key.write(&dir.join("hs_ed25519_secret_key"));
        let app = Arc::new(web::App::new(name));
        let mut torrc =
            format!("HiddenServiceDir {}\nHiddenServicePort 80 127.0.0.1:{}\n", dir.display(), app.port);
        if !frontends.is_empty() {
            let lines: String =
                frontends.iter().map(|address| format!("MasterOnionAddress {address}\n")).collect();
            fs::write(dir.join("ob_config"), lines).unwrap();
            torrc += "HiddenServiceOnionbalanceInstance 1\n";
        }
        Site { name: name.to_owned(), address: key.address, dir, torrc, app }
    }

    /// One tor for all of `sites`.
    pub fn host(&self, sites: &[Site]) -> Tor {
        self.start("backend", &sites.iter().map(|site| site.torrc.as_str()).collect::<String>())
    }
}

impl Tor {
    fn spawn(dir: &Path) -> Process {
        let mut tor = Command::new("tor");
        Process::spawn(
            tor.args(["--defaults-torrc", "/dev/null", "-f"]).arg(dir.join("torrc")),
            &dir.join("log"),
        )
    }

    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Self::spawn(&self.dir);
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.join("control")
    }

    pub fn controller(&self) -> Controller {
        wait_for("tor's control socket", 60, || Controller::connect(&self.socket()))
    }

    /// Also waits for every relay's microdescriptor, without which tor's ring is not the network's.
    pub fn await_bootstrap(&self) {
        let mut controller = self.controller();
        wait_until("tor to bootstrap", 180, || {
            controller.info("status/bootstrap-phase").unwrap().contains("PROGRESS=100")
                && controller.info("md/all").is_some_and(|all| all.matches("\nid ed25519 ").count() >= RELAYS)
        });
    }

    /// The number of the period that this tor's consensus is in.
    pub fn period(&self) -> u64 {
        let valid_after =
            UnixTime::parse(self.controller().info("consensus/valid-after").unwrap().as_bytes());
        period_at(valid_after.unwrap())
    }

    /// Waits until this tor's period cannot change for so long. A client drops an introduction during which it does,
    /// since its descriptor is then no longer the one that it looks for.
    pub fn await_steady_period(&self, length: Duration) {
        wait_until("the client to be in the new period", PERIOD, || {
            self.period() == period_at(clock::wall() + length)
        });
    }

    pub fn socks_port(&self) -> u16 {
        let listener = self.controller().info("net/listeners/socks").unwrap();
        listener.trim_matches('"').rsplit(':').next().unwrap().parse().unwrap()
    }

    /// Waits until this tor can fetch a descriptor of `address`, and returns it.
    pub fn await_descriptor(&self, address: &OnionAddress) -> String {
        let mut controller = self.controller();
        wait_for(&format!("a descriptor of {address}"), 180, || {
            // Lifts the rule against asking an HSDir twice.
            controller.command("SIGNAL NEWNYM");
            controller.fetch(&address.bare(), None)
        })
    }

    /// What this tor is given for `address` now.
    pub fn descriptor(&self, address: &OnionAddress) -> Descriptor {
        wait_for("a descriptor of the client's period", 120, || {
            self.read_descriptor(address, &self.await_descriptor(address))
        })
    }

    /// `None` unless `text` is a good descriptor of `address` for the period that this tor is in.
    pub fn read_descriptor(&self, address: &OnionAddress, text: &str) -> Option<Descriptor> {
        let period = TimePeriod { number: self.period(), minutes: PERIOD / 60 };
        DescriptorReader::new(address, period).verify(text.as_bytes(), clock::wall()).ok()
    }

    /// Visits `address` until each of `sites` has answered, and returns how often each page was served.
    pub fn reach_all(&self, address: &OnionAddress, sites: &[Site]) -> BTreeMap<String, usize> {
        reach_all(&[self], address, sites)
    }
}

fn period_at(time: UnixTime) -> u64 {
    (time.0 - PERIOD / 2) / PERIOD
}

/// Waits until a client is given points of each of `sites`, and no others.
pub fn await_listed(client: &Tor, frontend: &OnionAddress, sites: &[Site]) {
    let names: Vec<_> = sites.iter().map(|site| &site.name).collect();
    wait_until(&format!("exactly {names:?} to be listed"), 180, || {
        let listed = client.descriptor(frontend).listing.points;
        let count_listed = |site: &Site| {
            let points = client.descriptor(&site.address).listing.points;
            points.iter().filter(|point| listed.contains(point)).count()
        };
        let counts: Vec<_> = sites.iter().map(count_listed).collect();
        !counts.contains(&0) && counts.iter().sum::<usize>() == listed.len()
    });
}

/// Like [`Tor::reach_all`], with clients that take turns.
pub fn reach_all(clients: &[&Tor], address: &OnionAddress, sites: &[Site]) -> BTreeMap<String, usize> {
    let ports: Vec<_> = clients.iter().map(|client| client.socks_port()).collect();
    let mut controllers: Vec<_> = clients.iter().map(|client| client.controller()).collect();
    let mut served = BTreeMap::new();
    wait_until(&format!("every backend of {address} to answer"), 400, || {
        for (port, controller) in ports.iter().zip(&mut controllers) {
            for page in (0..4).map_while(|_| web::visit(*port, &address.to_string()).ok()) {
                *served.entry(page).or_default() += 1;
            }
            // tor heeds this every ten seconds, and then fetches again like a new visitor.
            controller.command("SIGNAL NEWNYM");
        }
        sites.iter().all(|site| served.contains_key(&site.name))
    });
    served
}

struct Authority {
    dir: PathBuf,
    or_port: u16,
    dir_port: u16,
}

/// Makes an authority's keys, and returns the line by which others know it.
fn make_authority(ip: Ipv4Addr, Authority { dir, or_port, dir_port }: &Authority) -> String {
    let keys = dir.join("keys");
    let passphrase = dir.join("passphrase");
    DirBuilder::new().mode(0o700).create(&keys).unwrap();
    fs::write(&passphrase, "\n").unwrap();
    let gencert = format!("--create-identity-key --passphrase-fd 0 -m 12 -a {ip}:{dir_port}");
    run(Command::new("tor-gencert")
        .args(gencert.split(' '))
        .current_dir(&keys)
        .stdin(File::open(passphrase).unwrap()));
    // This only writes key files, and opens no connection.
    let list =
        "--defaults-torrc /dev/null -f - --list-fingerprint --ORPort 1 --DisableNetwork 1 --DataDirectory";
    run(Command::new("tor").args(list.split(' ')).arg(dir));
    let certificate = fs::read_to_string(keys.join("authority_certificate")).unwrap();
    let id = certificate.lines().find_map(|line| line.strip_prefix("fingerprint ")).unwrap();
    format!(
        "DirAuthority a{or_port} orport={or_port} no-v2 v3ident={id} {ip}:{dir_port} {}\n",
        fingerprint(dir)
    )
}

fn fingerprint(dir: &Path) -> String {
    fs::read_to_string(dir.join("fingerprint")).unwrap().split_whitespace().nth(1).unwrap().to_owned()
}

pub fn relay_torrc(port: u16) -> String {
    relay_torrc_on(Ipv4Addr::LOCALHOST, port)
}

fn relay_torrc_on(ip: Ipv4Addr, port: u16) -> String {
    format!("Nickname r{port}\nAddress {ip}\nORPort {ip}:{port}\n{RELAY}")
}

/// A timeout learned on an idle loopback is some milliseconds, and fails every circuit once the machine is busy.
const COMMON: &str = "\
LearnCircuitBuildTimeout 0
CircuitBuildTimeout 15
TestingTorNetwork 1
AssumeReachable 1
AddressDisableIPv6 1
PathsNeededToBuildCircuits 0.67
ShutdownWaitLength 0
";

/// The DNS lines keep a relay from sending any query.
const RELAY: &str = "\
ExitRelay 0
ServerDNSDetectHijacking 0
ServerDNSTestAddresses
ServerDNSResolvConfFile /dev/null
ServerDNSAllowBrokenConfig 1
";

const AUTHORITY: &str = "\
AuthoritativeDirectory 1
V3AuthoritativeDirectory 1
ContactInfo none
TestingDirAuthVoteExit *
TestingDirAuthVoteGuard *
TestingDirAuthVoteHSDir *
V3AuthNIntervalsValid 3
ConsensusParams cc_alg=2
";
