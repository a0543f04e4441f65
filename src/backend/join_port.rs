//! Takes the connections of balancers at `--join-listen`.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::balancers::Balancers;
use super::facts::Facts;
use crate::clock::Clock;
use crate::crypto::{IdentityKey, JoinSecrets, OnionAddress};
use crate::join::{self, Channel, Hello, JoinError, Prover, Report, WithGuards};

/// Beyond this the oldest is dropped, so that stalled strangers cannot keep a balancer out.
const MOST_HANDSHAKES: usize = 64;
const MOST_BALANCERS: usize = 64;
const WARNING_INTERVAL: Duration = Duration::from_mins(10);
const MOST_WARNINGS_IN_INTERVAL: usize = 32;

pub(super) struct JoinPort {
    pub frontends: Vec<OnionAddress>,
    pub key: IdentityKey,
    pub name: String,
    pub secrets: watch::Receiver<JoinSecrets>,
    pub facts: watch::Sender<Facts>,
    pub balancers: watch::Sender<Balancers>,
    pub clock: Clock,
}

type Opened = (Channel<TcpStream>, Hello, Prover);
type Handshake = Result<Opened, JoinError>;

impl JoinPort {
    pub async fn serve(self, listener: TcpListener) {
        let port = Arc::new(self);
        let mut handshakes = JoinSet::<(IpAddr, Handshake)>::new();
        let mut oldest_first = VecDeque::<AbortHandle>::new();
        let mut conversations = JoinSet::new();
        let mut connections = 0;
        let mut refusals = Refusals::default();
        loop {
            tokio::select! {
                // Those that have ended come first, so that a flood of new ones cannot make them pile up.
                biased;
                Some(_) = conversations.join_next() => {}
                Some(ended) = handshakes.join_next() => match ended {
                    Ok((peer, Ok(opened))) if conversations.len() < MOST_BALANCERS => {
                        connections += 1;
                        conversations.spawn(port.clone().converse(connections, peer, opened));
                    }
                    Ok((peer, Ok(_))) => refusals.log(peer, format!("{MOST_BALANCERS} are connected already")),
                    Ok((peer, Err(why))) if why.is_mismatch() => refusals.log(peer, why.to_string()),
                    Ok((peer, Err(why))) => debug!("no balancer at {peer}: {why}"),
                    Err(_dropped) => {}
                },
                accepted = listener.accept() => match accepted {
                    Ok((stream, peer)) => {
                        oldest_first.retain(|handshake| !handshake.is_finished());
                        if oldest_first.len() == MOST_HANDSHAKES && let Some(oldest) = oldest_first.pop_front() {
                            oldest.abort();
                        }
                        oldest_first.push_back(handshakes.spawn(port.clone().shake_hands(stream, peer)));
                    }
                    // Out of file descriptors, most likely.
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }

    async fn shake_hands(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) -> (IpAddr, Handshake) {
        _ = stream.set_nodelay(true);
        let secrets = self.secrets.borrow().clone();
        (
            peer.ip().to_canonical(),
            join::accept(stream, &secrets, &self.frontends, &self.key, &self.name).await,
        )
    }

    async fn converse(self: Arc<Self>, number: u64, peer: IpAddr, (channel, hello, prover): Opened) {
        info!("the balancer of {} at {peer} has connected", hello.frontend);
        let hear = |WithGuards { message: Report { standing, private }, guards }| {
            if let Some(is_private) = private {
                self.facts.send_modify(|facts| facts.privacy.report(number, hello.frontend, is_private));
            }
            self.balancers.send_modify(|balancers| {
                balancers.report(number, hello.balancer, standing);
                balancers.kept_guards = guards.or(balancers.kept_guards.take());
            });
            Ok(())
        };
        let say = |facts: &Facts| WithGuards {
            message: prover.attest(facts.announcement()),
            guards: facts.guards_to_keep.clone().filter(|_| hello.keeps_guards),
        };
        let why = channel.converse(self.secrets.clone(), self.facts.subscribe(), say, hear).await;
        info!("the connection of the balancer at {peer} has ended: {why}");
        self.facts.send_modify(|facts| facts.privacy.disconnected(number));
        self.balancers.send_modify(|balancers| balancers.disconnected(number, self.clock.now().moment));
    }
}

/// A balancer that is refused tries again every two seconds, and anyone can be refused.
#[derive(Default)]
struct Refusals {
    logged: BTreeMap<(IpAddr, String), Instant>,
}

impl Refusals {
    fn log(&mut self, peer: IpAddr, why: String) {
        self.logged.retain(|_, at| at.elapsed() < WARNING_INTERVAL);
        let refusal = (peer, why);
        if self.logged.len() < MOST_WARNINGS_IN_INTERVAL && !self.logged.contains_key(&refusal) {
            warn!("refused the balancer at {peer}: {}", refusal.1);
            self.logged.insert(refusal, Instant::now());
        }
    }
}
