//! Takes, renews and gives up the Lease, whose holder is the one replica that writes.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Client;
use kube::api::{ObjectMeta, PostParams};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::election::{Holder, LEASE_DURATION, Move, Standing, next_move};
use super::names::MANAGER;
use crate::clock;
use crate::discovery::api_server::{ApiError, Objects, time_of};

const RENEW_EVERY: Duration = Duration::from_secs(4);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// From the start of a renewal. It is short of the Lease's duration, so that our last write has landed by then.
const WRITE_FOR: Duration = Duration::from_secs(10);
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(3);

/// Until when this replica may write.
#[derive(Clone)]
pub struct Mandate(watch::Receiver<Option<Instant>>);

impl Mandate {
    pub fn is_held(&self) -> bool {
        self.0.borrow().is_some_and(|end| Instant::now() < end)
    }

    /// Returns when it has been renewed, taken or given up.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

pub struct Candidate {
    api: Objects<Lease>,
    identity: String,
    has_tor: watch::Receiver<bool>,
    mandate: watch::Sender<Option<Instant>>,
    lease: Option<Lease>,
    holder: Holder,
    unchanged_since: Instant,
    without_tor_since: Option<Instant>,
}

impl Candidate {
    pub fn new(
        client: Client,
        namespace: &str,
        identity: String,
        has_tor: watch::Receiver<bool>,
    ) -> (Self, Mandate) {
        let (mandate, receiver) = watch::channel(None);
        let candidate = Self {
            api: Objects::new(&client, namespace),
            identity,
            has_tor,
            mandate,
            lease: None,
            holder: Holder::NoneYet,
            unchanged_since: Instant::now(),
            without_tor_since: None,
        };
        (candidate, Mandate(receiver))
    }

    /// Once told to stop, it gives up the Lease, so that another replica need not wait for it to run out.
    pub async fn run(mut self, stop: oneshot::Receiver<()>) {
        tokio::select! {
            () = self.contend() => {}
            _ = stop => {}
        }
        self.mandate.send_replace(None);
        let leave = async {
            self.look().await?;
            if self.holder == Holder::Us { self.give_up().await } else { Ok(()) }
        };
        _ = timeout(PATIENCE_AT_EXIT, leave).await;
    }

    async fn contend(&mut self) {
        let mut is_failing = false;
        loop {
            let outcome = self.take_turn().await;
            let has_lost_race = outcome.as_ref().is_err_and(|error| error.code() == Some(409));
            match &outcome {
                Err(error) if !is_failing && !has_lost_race => {
                    warn!(
                        "cannot use the Lease {MANAGER}, so this replica publishes but does not write: {error}"
                    );
                    is_failing = true;
                }
                Err(_) => {}
                Ok(()) => is_failing = false,
            }
            sleep(if outcome.is_ok() && self.holder == Holder::Us { RENEW_EVERY } else { LOOK_EVERY }).await;
        }
    }

    async fn take_turn(&mut self) -> Result<(), ApiError> {
        self.look().await?;
        if *self.has_tor.borrow() {
            self.without_tor_since = None;
        } else {
            self.without_tor_since.get_or_insert_with(Instant::now);
        }
        let standing = Standing {
            holder: self.holder,
            unchanged_for: self.unchanged_since.elapsed(),
            without_tor_for: self.without_tor_since.map(|since| since.elapsed()),
        };
        match next_move(standing) {
            Move::Hold => self.hold().await,
            Move::GiveUp => {
                info!("offering the Lease to another replica, since this one's tor does not work");
                self.give_up().await
            }
            Move::Wait => Ok(()),
        }
    }

    async fn look(&mut self) -> Result<(), ApiError> {
        let lease = self.api.get(MANAGER).await?;
        self.note(lease);
        Ok(())
    }

    fn note(&mut self, lease: Option<Lease>) {
        let version = |lease: &Option<Lease>| lease.as_ref()?.metadata.resource_version.clone();
        if version(&lease) != version(&self.lease) {
            self.unchanged_since = Instant::now();
        }
        if let Some(lease) = &lease {
            self.holder = match lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()) {
                None | Some("") => Holder::Nobody,
                Some(holder) if holder == self.identity => Holder::Us,
                Some(_) => Holder::Another,
            };
        }
        self.lease = lease;
        if self.holder != Holder::Us {
            self.mandate.send_if_modified(|end| end.take().is_some());
        }
    }

    async fn hold(&mut self) -> Result<(), ApiError> {
        let began = Instant::now();
        let is_new_term = self.holder != Holder::Us;
        self.write(&self.identity.clone()).await?;
        if is_new_term {
            self.without_tor_since = None;
        }
        if self.mandate.send_replace(Some(began + WRITE_FOR)).is_none() {
            info!("this replica holds the Lease, and so does the writing");
        }
        Ok(())
    }

    async fn give_up(&mut self) -> Result<(), ApiError> {
        self.mandate.send_replace(None);
        self.write("").await
    }

    /// It fails if another replica has written since our last look.
    async fn write(&mut self, holder: &str) -> Result<(), ApiError> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(holder.to_owned()),
            lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
            renew_time: Some(MicroTime(time_of(clock::wall()).0)),
            ..LeaseSpec::default()
        });
        let params = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
        let written = match &self.lease {
            Some(lease) => {
                self.api.replace(MANAGER, &params, &Lease { metadata: lease.metadata.clone(), spec }).await?
            }
            None => {
                let metadata = ObjectMeta { name: Some(MANAGER.to_owned()), ..ObjectMeta::default() };
                self.api.create(&params, &Lease { metadata, spec }).await?
            }
        };
        self.note(Some(written.read()?));
        Ok(())
    }
}
