//! Answers a backend's pod that asks for guards, or tells of its own, from the Secret of its set of pods.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::discovery::guard_secret::GuardSecret;
use crate::guards::Guards;

/// However often a backend changes its mind or connects anew, the API server hears of it no more often.
const PAUSE: Duration = Duration::from_secs(2);

/// It reaches one Secret, so a backend can learn nothing of another service's guards.
#[derive(Clone)]
pub struct Lender {
    secret: GuardSecret,
    /// Why a request of any backend has last failed. It lapses with that request.
    trouble: watch::Sender<Weak<String>>,
    not_before: Instant,
}

/// What a backend says while it wants an answer: its pod's name, and its guards, which are empty before its tor starts.
type Request = (String, Guards);

impl Lender {
    pub fn new(namespace: &str, secret: &str) -> Self {
        let secret = GuardSecret { namespace: namespace.to_owned(), name: secret.to_owned() };
        Self { secret, trouble: watch::Sender::default(), not_before: Instant::now() }
    }

    pub fn trouble(&self) -> Option<String> {
        self.trouble.borrow().upgrade().as_deref().cloned()
    }

    /// Keeps `answer` at what the backend's place holds for as long as there is a request, and otherwise at `None`.
    pub async fn serve(
        &mut self,
        ip: IpAddr,
        requests: &watch::Sender<Option<Request>>,
        answer: &watch::Sender<Option<Guards>>,
    ) -> Infallible {
        let mut requests = requests.subscribe();
        loop {
            answer.send_if_modified(|answer| answer.take().is_some());
            let request = requests.borrow_and_update().clone();
            if let Some(request) = request {
                tokio::select! {
                    guards = self.fulfil(ip, request) => drop(answer.send_replace(Some(guards))),
                    _ = requests.changed() => continue,
                }
            }
            _ = requests.changed().await;
        }
    }

    async fn fulfil(&mut self, ip: IpAddr, (pod, own): Request) -> Guards {
        let mut place = self.secret.place_of(&pod, Some(ip));
        let mut _trouble;
        loop {
            sleep_until(self.not_before).await;
            self.not_before = Instant::now() + PAUSE;
            _trouble = match place.exchange(&own).await {
                Ok(Some(guards)) => return guards,
                Ok(None) => None,
                Err(why) => {
                    let trouble = Arc::new(format!("a backend's guards cannot be kept: {why}"));
                    self.trouble.send_replace(Arc::downgrade(&trouble));
                    Some(trouble)
                }
            };
        }
    }
}
