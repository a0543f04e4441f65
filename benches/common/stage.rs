//! A whole process against a scripted control port with a live-sized directory. Linux only, since it reads `/proc`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use onionbraid::clock;
use onionbraid::descriptor::DescriptorReader;

use crate::support::daemon::Install;
use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::process::Process;
use crate::support::scripted::ScriptedTor;
use crate::support::synthetic::Backend;

pub struct Stage {
    pub tor: ScriptedTor,
    pub install: Install,
    pub keys: Vec<KeyFile>,
    pub backends: Vec<Backend>,
}

pub struct Running {
    pub daemon: Process,
    start: Instant,
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub unsent: usize,
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    pub peak_bytes: f64,
}

impl Stage {
    pub fn new(services: usize, backends_each: usize) -> Self {
        let backends: Vec<_> =
            (0..services * backends_each).map(|number| Backend::new(number as u64, clock::wall())).collect();
        let addresses: Vec<_> = backends.iter().map(Backend::address).collect();
        let keys: Vec<_> = (0..services).map(|_| KeyFile::new(KeyFormat::Pem)).collect();
        let install = Install::new(&keys.iter().zip(addresses.chunks(backends_each)).collect::<Vec<_>>());
        Self { tor: ScriptedTor::start(9000, &backends), install, keys, backends }
    }

    pub fn start(&self, program: &Path, args: &[&str]) -> Running {
        self.start_command(&mut self.install.command_for(program), args)
    }

    pub fn start_command(&self, command: &mut Command, args: &[&str]) -> Running {
        let mut state = self.tor.state();
        state.stores = Default::default();
        state.commands.clear();
        state.posts = 0;
        drop(state);
        let start = Instant::now();
        let daemon = self.install.spawn(command.args(["-p", "0", "-s"]).arg(self.tor.socket()).args(args));
        Running { daemon, start }
    }

    /// The cost until both descriptors of every service are on their HSDirs, and the process has heard so.
    pub fn finish(&self, Running { daemon, start }: &Running) -> Cost {
        let wanted = 2 * self.keys.len();
        let mut posts = 0;
        let mut last = *start;
        // onionbalance never sends a descriptor whose HSDirs wrap around the end of the ring.
        while posts < wanted && (posts * 20 < wanted * 19 || last.elapsed().as_secs() < 5) {
            assert!(last.elapsed().as_secs() < 180, "only {posts} of {wanted} descriptors were sent");
            std::thread::sleep(Duration::from_millis(1));
            let now = self.tor.state().posts;
            if now > posts {
                posts = now;
                last = Instant::now();
            }
        }
        let wall_seconds = (last - *start).as_secs_f64();
        std::thread::sleep(Duration::from_millis(200));
        let cost = Cost {
            unsent: wanted.saturating_sub(posts),
            wall_seconds,
            cpu_seconds: cpu_seconds(daemon),
            peak_bytes: daemon.status_field("VmHWM") * 1024.0,
        };
        if cost.unsent == 0 {
            self.assert_published();
        }
        cost
    }

    /// Looks at the first service.
    fn assert_published(&self) {
        let state = self.tor.state();
        for ring in &state.view.rings {
            let reader = DescriptorReader::new(&self.keys[0].address, ring.slot.period);
            let text = &state.stores.0[&(*reader.blinded(), state.stores.holders(reader.blinded())[0])];
            let listing = reader.verify(text, clock::wall()).unwrap().listing;
            let own = &self.backends[..self.backends.len() / self.keys.len()];
            // onionbalance lists two points of each backend, and onionbraid one where two would make more than eight.
            let each = if listing.points.len() == 8 { 8 / own.len() } else { 2 };
            assert!(own.iter().all(|backend| backend.points_in(&listing) == each));
        }
    }
}

fn cpu_seconds(process: &Process) -> f64 {
    let number = |text: &str, index| text.split_whitespace().nth(index).unwrap().parse::<f64>().unwrap();
    let living: f64 = process.thread_files("schedstat").iter().map(|text| number(text, 0) / 1e9).sum();
    // This includes threads that have ended, but counts in hundredths.
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    let after_name = stat.rsplit_once(')').unwrap().1;
    living.max((number(after_name, 11) + number(after_name, 12)) / 100.0)
}
