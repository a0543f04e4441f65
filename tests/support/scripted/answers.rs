//! The scripted port's usual answer to each command, and the events of its fetches and uploads.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use onionbraid::crypto::{BlindedId, OnionAddress, RelayId};
use onionbraid::encoding;
use onionbraid::time::Moment;

use super::{CONSENSUS_ARRIVED, OK, State, block, protocol_info};
use crate::support::circuits::Outcome;
use crate::support::synthetic;

/// A fetch or an upload, for one HSDir.
struct Request {
    /// The bare address that tor labels its events with.
    address: String,
    blinded: BlindedId,
    hsdir: RelayId,
    /// `None` for a fetch.
    upload: Option<Arc<[u8]>>,
}

pub(super) struct UnderWay {
    ends: Instant,
    request: Request,
    fails: bool,
}

impl State {
    pub(super) fn answer(&mut self, line: &str, data: &str) -> String {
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

    pub(super) fn end_due_requests(&mut self) {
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
