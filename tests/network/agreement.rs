//! Where tor itself has to say whether we agree with it: its revision counter, and the fetch that kills it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use data_encoding::HEXUPPER;
use onionbraid::balancer::{FetchFailure, Input};
use onionbraid::clock;
use onionbraid::control::{Access, Session, TorEvent};
use onionbraid::crypto::{CounterKind, FrontendKey, RelayId};
use onionbraid::directory::{NetworkKind, Slot};
use onionbraid::time::UnixTime;

use crate::support::keys::{KeyFile, KeyFormat};
use crate::support::network::{Network, Tor, relay_torrc};
use crate::support::process::free_port;
use crate::support::{synthetic, wait_for};

/// tor's log is the only place that shows the revision of the descriptor that clients do not ask for.
pub fn both_of_tors_revision_counters_are_ours(network: &Network) {
    let site = network.site("plain", &[]);
    let key =
        FrontendKey::from_file_bytes(&fs::read(site.dir.join("hs_ed25519_secret_key")).unwrap()).unwrap();
    let log = network.folder("log").join("rend");
    let started = clock::wall();
    let tor = network
        .start("backend", &format!("{}SafeLogging 0\nLog [rend]info file {}\n", site.torrc, log.display()));
    tor.await_bootstrap();

    let mut slots_by_blinded_key = BTreeMap::new();
    let uploads = wait_for("tor to upload both descriptors", 180, || {
        for slot in slots_of(&tor) {
            slots_by_blinded_key.insert(HEXUPPER.encode(&site.address.blind(slot.period).0), slot);
        }
        let text = fs::read_to_string(&log).unwrap();
        let mut uploads: BTreeSet<_> = text.lines().filter_map(LoggedUpload::parse).collect();
        uploads.retain(|upload| slots_by_blinded_key.contains_key(&upload.blinded_key));
        let has = |which| uploads.iter().any(|upload| upload.which == which);
        (has("current") && has("next")).then_some(uploads)
    });

    // One number in 32,768 is a value of a given counter, so none matches by chance.
    for upload in uploads {
        let slot = slots_by_blinded_key[&upload.blinded_key];
        let is_value_of = |kind| {
            let mut counter = key.counter_of_kind(kind, slot.period);
            let mut counter_at = |time| counter.at(UnixTime(time).since(slot.counter_origin).as_secs());
            (started.0..=clock::wall().0).any(|time| counter_at(time) == upload.revision)
        };
        assert!(is_value_of(CounterKind::Tor), "{upload:?} in {slot:?}");
        assert!(!is_value_of(CounterKind::Onionbalance), "{upload:?} in {slot:?}");
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct LoggedUpload {
    /// tor's name for the descriptor: `current` for the first, and `next` for the second.
    which: String,
    revision: u64,
    blinded_key: String,
}

impl LoggedUpload {
    fn parse(line: &str) -> Option<Self> {
        let (before, after) = line.split_once(" descriptor of revision ")?;
        Some(Self {
            which: before.rsplit(' ').next()?.to_owned(),
            revision: after.split(' ').next()?.parse().ok()?,
            blinded_key: after.rsplit_once('(')?.1.trim_end_matches(')').to_owned(),
        })
    }
}

fn slots_of(tor: &Tor) -> Vec<Slot> {
    let consensus = tor.controller().info("dir/status-vote/current/consensus-microdesc").unwrap();
    let view = synthetic::directory(&consensus, []).view(NetworkKind::Testing).unwrap();
    view.rings.iter().map(|ring| ring.slot).collect()
}

/// The shared network cannot spare a relay, so tor is given the descriptor of one that has never been in the
/// consensus. It then knows that relay just as a directory cache knows one that has left.
pub fn tor_survives_a_fetch_from_a_relay_outside_its_consensus(network: &Network) {
    let outsider = network.start("outsider", &(relay_torrc(free_port()) + "PublishServerDescriptor 0\n"));
    let fingerprint = wait_for("the relay's fingerprint", 60, || outsider.controller().info("fingerprint"));
    let descriptor = wait_for("the relay's descriptor", 120, || {
        outsider.controller().info("dir/server/authority").filter(|text| !text.is_empty())
    });
    let tor = network.client();
    let mut controller = tor.controller();
    let posted = controller.command(&format!("+POSTDESCRIPTOR purpose=controller\r\n{descriptor}."));
    assert_eq!(posted.line, "250 OK");
    assert!(controller.info(&format!("desc/id/{fingerprint}")).is_some(), "tor knows the relay");

    let address = KeyFile::new(KeyFormat::Pem).address;
    let hsdir = RelayId::from_hex(fingerprint.as_bytes()).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let answer = runtime.block_on(async {
        let login = Access::at_socket(tor.socket()).log_in().await.unwrap();
        let (sender, mut events) = tokio::sync::mpsc::channel(1);
        let (session, client) = Session::new(login, sender);
        client.fetch(address, hsdir);
        tokio::select! {
            Err(error) = session.run() => {
                panic!("tor is gone ({error}): {}", fs::read_to_string(tor.dir.join("log")).unwrap())
            }
            event = tokio::time::timeout(std::time::Duration::from_secs(60), events.recv()) => event.unwrap(),
        }
    });
    assert!(matches!(
        answer,
        Some(TorEvent::Input(Input::Fetched { result: Err(FetchFailure::Refused), .. }))
    ));
    assert!(controller.info("version").is_some());
}
