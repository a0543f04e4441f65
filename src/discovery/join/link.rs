//! Keeps a connection open to one address, and passes on what happens on it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::crypto::JoinSecrets;
use crate::discovery::feed::Standings;
use crate::join::{self, Announcement, Hello, JoinError, Proven, Report};
use crate::time::{Backoff, Jitter};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(2) };

#[derive(Clone)]
pub(super) struct Dialer {
    pub hello: Hello,
    pub secrets: watch::Receiver<JoinSecrets>,
    pub standings: watch::Receiver<Standings>,
}

pub(super) enum LinkEvent {
    Heard(Proven, Announcement),
    /// An attempt to connect has failed, or the connection has ended.
    Failed(JoinError),
}

impl Dialer {
    pub async fn keep_connected(self, address: SocketAddr, tell: impl Fn(LinkEvent)) {
        let mut failures = 0_u32;
        loop {
            let began = Instant::now();
            let Err(error) = self.converse(address, &tell).await;
            tell(LinkEvent::Failed(error));
            let has_lasted = began.elapsed() > RETRY.longest;
            failures = if has_lasted { 1 } else { failures.saturating_add(1) };
            let wait = RETRY.after(failures, Jitter::draw(&mut rand::rng()));
            sleep(wait).await;
        }
    }

    /// Returns why the connection has ended, or why there was none.
    async fn converse(
        &self,
        address: SocketAddr,
        tell: &impl Fn(LinkEvent),
    ) -> Result<Infallible, JoinError> {
        let stream =
            timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await.map_err(|_| JoinError::Silent)??;
        stream.set_nodelay(true)?;
        let secrets = self.secrets.borrow().clone();
        let (channel, mut claim) = join::connect(stream, &secrets, self.hello).await?;

        let proven = OnceLock::new();
        let report = |standings: &Standings| {
            let standing = proven.get().and_then(|&backend| standings.get(&(self.hello.frontend, backend)));
            Report { standing: standing.copied().unwrap_or_default() }
        };
        let hear = |said| {
            let (backend, announcement) = claim.check(said)?;
            _ = proven.set(backend.address());
            tell(LinkEvent::Heard(backend, announcement));
            Ok(())
        };
        Err(channel.converse(self.secrets.clone(), self.standings.clone(), report, hear).await)
    }
}
