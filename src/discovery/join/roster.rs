//! Decides which backends have joined and which are lost, from the addresses and from what happens on their links.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{JoinState, Joined, Origin, WantedBackend};
use crate::crypto::OnionAddress;
use crate::join::{Announcement, JoinError, Proven};
use crate::time::Moment;

pub(super) const MOST_ADDRESSES: usize = 512;
/// A connection that is made again within this time has changed nothing.
const TIME_TO_RECONNECT: Duration = Duration::from_millis(1500);
/// After a fault on our side, every link that can be is open within this time of the first.
const TIME_FOR_ALL_TO_RECONNECT: Duration = Duration::from_secs(6);
/// A name server may leave an address out of one answer, and a pod leaves its name before it hears that it must go.
const TIME_TO_BE_NAMED_AGAIN: Duration = Duration::from_secs(10);
/// A new pod or container has its address before it listens.
const TIME_TO_START_LISTENING: Duration = Duration::from_secs(30);
/// By then a start has heard from each backend that is well.
const TIME_TO_TRY_ALL: Duration = Duration::from_secs(7);
/// How long a start waits for its first backend, before the service goes on with those that it has otherwise.
const TIME_FOR_FIRST_BACKEND: Duration = Duration::from_mins(2);

pub(super) struct Roster {
    peers: BTreeMap<SocketAddr, Peer>,
    phase: Phase,
    started: Moment,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    AwaitingAddresses,
    AwaitingBackends,
    Answering,
}

/// What is at one address.
struct Peer {
    unnamed_since: Option<Moment>,
    link: Link,
    /// The backend that has last answered there.
    member: Option<Member>,
}

enum Link {
    Untried,
    Open { since: Moment, last_heard: Moment },
    Down { since: Moment, why: JoinError },
}

struct Member {
    identity: Proven,
    joined: Arc<Joined>,
}

impl Roster {
    pub fn new(now: Moment) -> Self {
        Self { peers: BTreeMap::new(), phase: Phase::AwaitingAddresses, started: now }
    }

    pub fn set_addresses(&mut self, named: &BTreeSet<SocketAddr>, now: Moment) {
        for (address, peer) in &mut self.peers {
            peer.unnamed_since =
                if named.contains(address) { None } else { peer.unnamed_since.or(Some(now)) };
        }
        self.peers.retain(|_, peer| peer.unnamed_since.is_none() || peer.member.is_some());
        for &address in named {
            if self.peers.len() < MOST_ADDRESSES {
                let peer = Peer { unnamed_since: None, link: Link::Untried, member: None };
                self.peers.entry(address).or_insert(peer);
            }
        }
        if self.phase == Phase::AwaitingAddresses {
            self.phase = Phase::AwaitingBackends;
        }
    }

    pub fn heard(&mut self, address: SocketAddr, identity: Proven, announcement: Announcement, now: Moment) {
        let Some(peer) = self.peers.get_mut(&address) else { return };
        let since = if let Link::Open { since, .. } = peer.link { since } else { now };
        peer.link = Link::Open { since, last_heard: now };
        peer.member = Some(Member { identity, joined: Arc::new(announcement.into()) });
    }

    pub fn failed(&mut self, address: SocketAddr, why: JoinError, now: Moment) {
        let Some(peer) = self.peers.get_mut(&address) else { return };
        let since = if let Link::Down { since, .. } = peer.link { since } else { now };
        peer.link = Link::Down { since, why };
    }

    /// Draws the conclusions that time has made possible.
    pub fn judge(&mut self, now: Moment) {
        let last_sign_of_network = self.peers.values().filter_map(Peer::last_heard_steadily).max();
        let members = self.peers.values().filter(|peer| peer.is_worth_following()).count();
        let is_any_named_open =
            self.peers.values().any(|peer| peer.unnamed_since.is_none() && peer.is_open());

        for peer in self.peers.values_mut() {
            let Some(member) = &mut peer.member else { continue };
            let is_leaving = matches!(member.joined.state, JoinState::Leaving | JoinState::Left);
            if let Link::Down { since, why } = &peer.link {
                let given_up = *since + TIME_TO_RECONNECT;
                let are_others_heard = last_sign_of_network.is_some_and(|heard| heard >= given_up);
                // With one backend there is nobody to compare it with, but its machine has answered.
                let has_ended_alone = members == 1 && *why == JoinError::NotListening && now >= given_up;
                if is_leaving && now >= given_up {
                    member.end_as(JoinState::Left);
                } else if are_others_heard || has_ended_alone {
                    member.end_as(JoinState::Lost);
                }
            } else {
                let is_dropped =
                    peer.unnamed_since.is_some_and(|since| now >= since + TIME_TO_BE_NAMED_AGAIN);
                if is_dropped && is_any_named_open && !is_leaving {
                    peer.member = None;
                }
            }
        }
        self.peers.retain(|_, peer| peer.unnamed_since.is_none() || peer.is_worth_following());

        let is_any_untried = self.peers.values().any(|peer| matches!(peer.link, Link::Untried));
        let is_refusing = |peer: &Peer| matches!(peer.link, Link::Down { why: JoinError::NotListening, .. });
        let does_none_run = self.peers.values().all(is_refusing);
        let is_informed =
            self.phase == Phase::AwaitingBackends && !is_any_untried && (members > 0 || does_none_run);
        if is_informed || now >= self.started + TIME_FOR_FIRST_BACKEND {
            self.phase = Phase::Answering;
        }
    }

    /// Those to keep a link to.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.peers.keys().copied()
    }

    pub fn has(&self, address: SocketAddr) -> bool {
        self.peers.contains_key(&address)
    }

    /// `None` while a start knows too little to say. A backend with several addresses is given once.
    pub fn backends(&self) -> Option<Vec<WantedBackend>> {
        if self.phase != Phase::Answering {
            return None;
        }
        let mut peers = Vec::from_iter(self.peers.values());
        peers.sort_by_key(|peer| (peer.is_open(), peer.is_worth_following()));
        // The last for each onion address stays. Replicas agree on this order.
        let members: BTreeMap<OnionAddress, &Member> = peers
            .iter()
            .filter_map(|peer| peer.member.as_ref())
            .map(|member| (member.identity.address(), member))
            .collect();
        let backend = |member: &Member| WantedBackend {
            name: Some(member.identity.name().clone()).filter(|name| !name.is_empty()),
            origin: Origin::Joined(member.joined.clone()),
            ..member.identity.address().into()
        };
        Some(members.into_values().map(backend).collect())
    }

    /// The addresses at which no backend has joined although one should have by now, each with the cause.
    pub fn failures(&self, now: Moment) -> Vec<(SocketAddr, &JoinError)> {
        let mut failures = Vec::new();
        for (&address, peer) in &self.peers {
            let Link::Down { since, why } = &peer.link else { continue };
            if why.is_mismatch() || self.is_overdue(now) || now >= *since + TIME_TO_START_LISTENING {
                failures.push((address, why));
            }
        }
        failures
    }

    /// A start has tried for long enough, and still knows too little.
    pub fn is_overdue(&self, now: Moment) -> bool {
        self.phase != Phase::Answering && now >= self.started + TIME_TO_TRY_ALL
    }

    /// Backends had joined, none is heard now, and that has not been put down to them.
    pub fn is_cut_off(&self, now: Moment) -> bool {
        let is_long_down =
            |peer: &Peer| matches!(peer.link, Link::Down { since, .. } if now >= since + TIME_TO_RECONNECT);
        self.peers.values().any(|peer| peer.is_worth_following() && is_long_down(peer)) && !self.is_any_open()
    }

    fn is_any_open(&self) -> bool {
        self.peers.values().any(Peer::is_open)
    }
}

impl Member {
    fn end_as(&mut self, state: JoinState) {
        self.joined = Arc::new(Joined { state, uploads: Vec::new(), frontends: self.joined.frontends });
    }
}

impl Peer {
    fn is_open(&self) -> bool {
        matches!(self.link, Link::Open { .. })
    }

    /// It has a backend that has not left, and is not lost.
    fn is_worth_following(&self) -> bool {
        self.member
            .as_ref()
            .is_some_and(|member| !matches!(member.joined.state, JoinState::Left | JoinState::Lost))
    }

    fn last_heard_steadily(&self) -> Option<Moment> {
        let Link::Open { since, last_heard } = self.link else { return None };
        (last_heard >= since + TIME_FOR_ALL_TO_RECONNECT).then_some(last_heard)
    }
}

#[cfg(test)]
mod tests;
