//! The provider of the backends that join at some addresses, wherever those and the secret come from.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::fleet::{self, Findings};
use super::lending::Lender;
use super::link::Dialer;
use crate::crypto::{JoinSecrets, OnionAddress};
use crate::discovery::disk::Disk;
use crate::discovery::feed::Links;
use crate::discovery::providers::{Answer, Provider, ProviderState};
use crate::join::Hello;

/// Where to look for backends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Addresses {
    /// The last good answer. `None` until there has been one.
    pub known: Option<BTreeSet<SocketAddr>>,
    /// Why the latest attempt gave none.
    pub trouble: Option<String>,
}

/// Its connections end when it is dropped.
pub struct JoinProvider {
    findings: watch::Receiver<Findings>,
    _fleet: JoinSet<()>,
}

impl JoinProvider {
    pub fn start(
        frontend: OnionAddress,
        addresses: watch::Receiver<Addresses>,
        secrets: watch::Receiver<JoinSecrets>,
        lender: Option<Lender>,
        links: &Links,
    ) -> Self {
        let hello = Hello { frontend, balancer: rand::random(), keeps_guards: lender.is_some() };
        let dialer = Dialer { hello, secrets, lender, standings: links.standings.clone() };
        let (sender, findings) = watch::channel(Findings::default());
        let mut fleet = JoinSet::new();
        fleet.spawn(fleet::follow(dialer, addresses, sender, links.wake.clone()));
        Self { findings, _fleet: fleet }
    }
}

impl Provider for JoinProvider {
    fn refresh(&mut self, _: &mut Disk, state: &mut ProviderState) {
        let findings = self.findings.borrow_and_update();
        if !findings.has_changed() {
            return;
        }
        state.trouble = findings.trouble.clone();
        state.join_troubles = findings.join_troubles.clone();
        state.answer = findings.backends.as_ref().map(|backends| Answer {
            backends: backends.iter().cloned().map(Into::into).collect(),
            ..Answer::default()
        });
    }
}
