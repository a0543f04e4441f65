//! The task that keeps one service's links open, and its roster up to date.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use super::lending::Lender;
use super::link::{Dialer, LinkEvent};
use super::provider::Addresses;
use super::roster::{MOST_ADDRESSES, Roster};
use crate::clock::Clock;
use crate::config::WantedBackend;
use crate::time::Moment;

/// However much the backends say, the daemon gets news no more often than this.
const STEP: Duration = Duration::from_millis(250);

#[derive(Default, PartialEq)]
pub(super) struct Findings {
    /// `None` until they are known.
    pub backends: Option<Vec<WantedBackend>>,
    pub trouble: Option<String>,
    pub join_troubles: Vec<String>,
}

/// Notifies `wake` of each change to `findings`.
pub(super) async fn follow(
    dialer: Dialer,
    addresses: watch::Receiver<Addresses>,
    findings: watch::Sender<Findings>,
    wake: Arc<Notify>,
) {
    let clock = Arc::new(Clock::start());
    let roster = Arc::new(Mutex::new(Roster::new(clock.now().moment)));
    let mut tasks = JoinSet::new();
    let mut links = BTreeMap::<SocketAddr, AbortHandle>::new();
    let open_link = |tasks: &mut JoinSet<()>, address| {
        let roster = roster.clone();
        let clock = clock.clone();
        tasks.spawn(dialer.clone().keep_connected(address, move |event| match event {
            LinkEvent::Heard(identity, said) => {
                lock(&roster).heard(address, identity, said, clock.now().moment)
            }
            LinkEvent::Failed(why) => lock(&roster).failed(address, why, clock.now().moment),
        }))
    };
    loop {
        let mut latest = {
            let now = clock.now().moment;
            let addresses = addresses.borrow();
            let mut roster = lock(&roster);
            if let Some(named) = &addresses.known {
                roster.set_addresses(named, now);
            }
            roster.judge(now);
            for (_, link) in links.extract_if(.., |address, _| !roster.has(*address)) {
                link.abort();
            }
            for address in roster.addresses() {
                links.entry(address).or_insert_with(|| open_link(&mut tasks, address));
            }
            findings_of(&roster, &addresses, now)
        };
        latest.join_troubles.extend(dialer.lender.as_ref().and_then(Lender::trouble));
        if *findings.borrow() != latest {
            findings.send_replace(latest);
            wake.notify_one();
        }
        while tasks.try_join_next().is_some() {}
        sleep(STEP).await;
    }
}

fn findings_of(roster: &Roster, addresses: &Addresses, now: Moment) -> Findings {
    let failures = roster.failures(now);
    let is_explained = failures.iter().any(|(_, why)| why.is_mismatch());
    let mut join_troubles = Vec::new();
    if roster.is_overdue(now) {
        join_troubles.push(OVERDUE.to_owned());
    } else if roster.is_cut_off(now) && !is_explained {
        join_troubles.push(CUT_OFF.to_owned());
    }
    for (address, why) in failures {
        join_troubles.push(format!("cannot join the backend at {address}: {why}"));
    }
    if addresses.known.as_ref().is_some_and(|named| named.len() > MOST_ADDRESSES) {
        join_troubles
            .push(format!("`discover` finds over {MOST_ADDRESSES} addresses, and joins only so many"));
    }
    Findings { backends: roster.backends(), trouble: addresses.trouble.clone(), join_troubles }
}

fn lock(roster: &Mutex<Roster>) -> MutexGuard<'_, Roster> {
    roster.lock().unwrap_or_else(PoisonError::into_inner)
}

const CUT_OFF: &str = "every join connection is lost, so the fault may be on this side, and the backends stay as they \
    were; check the network between here and them";
const OVERDUE: &str =
    "no backend has joined yet, so the service's descriptors stay as they are for up to two minutes";
