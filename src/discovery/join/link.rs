//! Keeps a connection open to one address, and passes on what happens on it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::lending::Lender;
use crate::crypto::JoinSecrets;
use crate::discovery::feed::Standings;
use crate::guards::Guards;
use crate::join::{self, Announcement, Hello, JoinError, Proven, Report, WithGuards};
use crate::time::{Backoff, Jitter};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(2) };

#[derive(Clone)]
pub(super) struct Dialer {
    pub hello: Hello,
    pub secrets: watch::Receiver<JoinSecrets>,
    pub standings: watch::Receiver<Standings>,
    pub lender: Option<Lender>,
}

pub(super) enum LinkEvent {
    Heard(Proven, Announcement),
    /// An attempt to connect has failed, or the connection has ended.
    Failed(JoinError),
}

impl Dialer {
    pub async fn keep_connected(mut self, address: SocketAddr, tell: impl Fn(LinkEvent)) {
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
        &mut self,
        address: SocketAddr,
        tell: &impl Fn(LinkEvent),
    ) -> Result<Infallible, JoinError> {
        let stream =
            timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await.map_err(|_| JoinError::Silent)??;
        stream.set_nodelay(true)?;
        let secrets = self.secrets.borrow().clone();
        let (channel, mut claim) = join::connect(stream, &secrets, self.hello).await?;

        let proven = OnceLock::new();
        let (request, answer) = (watch::Sender::default(), watch::Sender::default());
        let report = |guards: &Option<Guards>| {
            let standings = self.standings.borrow();
            let standing = proven.get().and_then(|&backend| standings.get(&(self.hello.frontend, backend)));
            let private = standings.privacy.get(&self.hello.frontend).copied();
            WithGuards {
                message: Report { standing: standing.copied().unwrap_or_default(), private },
                guards: guards.clone(),
            }
        };
        let hear = |WithGuards { message, guards }| {
            let (backend, announcement) = claim.check(message)?;
            _ = proven.set(backend.address());
            let latest = guards.map(|own| (backend.name().to_string(), own));
            if *request.borrow() != latest {
                request.send_replace(latest);
            }
            tell(LinkEvent::Heard(backend, announcement));
            Ok(())
        };
        let mut standings = self.standings.clone();
        let report_new_standings = async {
            while standings.changed().await.is_ok() {
                answer.send_modify(|_| {});
            }
        };
        let lend = async {
            match &mut self.lender {
                Some(lender) => lender.serve(address.ip(), &request, &answer).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            why = channel.converse(self.secrets.clone(), answer.subscribe(), report, hear) => Err(why),
            () = report_new_standings => Err(JoinError::Closed),
            never = lend => match never {},
        }
    }
}
