//! The provider for a `discover` setting: it follows the secret's file and the addresses, and joins them.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::info;
use zeroize::Zeroizing;

use super::dns;
use super::provider::{Addresses, JoinProvider};
use crate::config::{AddressSource, Discover, decode_text};
use crate::crypto::{JoinSecrets, OnionAddress};
use crate::discovery::disk::{Cause, Disk, Failure};
use crate::discovery::feed::Links;
use crate::discovery::input::Inputs;
use crate::discovery::providers::{Answer, Provider, ProviderState};

pub struct ConfiguredProvider {
    frontend: OnionAddress,
    discover: Arc<Discover>,
    /// `None` for a command that reads the files once, and asks no network.
    links: Option<Links>,
    /// Those of the latest attempt to read the secret.
    inputs: Option<Inputs>,
    secret_trouble: Option<String>,
    /// From when the secret has first been read.
    running: Option<Running>,
}

struct Running {
    secrets: watch::Sender<JoinSecrets>,
    provider: JoinProvider,
    trouble: Option<String>,
    _follower: JoinSet<()>,
}

impl ConfiguredProvider {
    pub fn new(frontend: OnionAddress, discover: Arc<Discover>, links: Option<Links>) -> Self {
        Self { frontend, discover, links, inputs: None, secret_trouble: None, running: None }
    }

    fn read_secrets(&self, disk: &mut Disk) -> Result<JoinSecrets, Failure> {
        let path = &self.discover.secret_file;
        let bytes = disk.secret(path).map_err(|failure| failure.reading("join secret", path))?;
        JoinSecrets::parse(&Zeroizing::new(decode_text(&bytes)))
            .map_err(|why| Failure::broken(format!("cannot use the join secret {}: {why}", path.display())))
    }

    fn take_up(&mut self, secrets: JoinSecrets, state: &mut ProviderState) {
        self.secret_trouble = None;
        match (&self.running, &self.links) {
            (Some(running), _) if *running.secrets.borrow() == secrets => {}
            (Some(running), _) => {
                let count = secrets.all().len();
                info!("service {}: the join secret's file has changed (secrets: {count})", self.frontend);
                running.secrets.send_replace(secrets);
            }
            (None, Some(links)) => self.running = Some(self.start(secrets, links)),
            (None, None) => state.answer = Some(Answer::default()),
        }
    }

    fn start(&self, secrets: JoinSecrets, links: &Links) -> Running {
        let (found, addresses) = watch::channel(Addresses::default());
        let mut follower = JoinSet::new();
        let lender = match self.discover.addresses.clone() {
            AddressSource::Dns { name, port } => {
                follower.spawn(dns::follow(name, port, found));
                None
            }
            #[cfg(feature = "kubernetes")]
            AddressSource::EndpointSlices { namespace, service } => {
                let lender = super::lending::Lender::new(&namespace, &format!("{service}-guards"));
                follower.spawn(super::slices::follow(namespace, service, found));
                Some(lender)
            }
            // Such a config is refused.
            #[cfg(not(feature = "kubernetes"))]
            AddressSource::EndpointSlices { .. } => None,
        };
        let secrets = watch::Sender::new(secrets);
        let provider = JoinProvider::start(self.frontend, addresses, secrets.subscribe(), lender, links);
        Running { secrets, provider, trouble: None, _follower: follower }
    }
}

impl Provider for ConfiguredProvider {
    fn refresh(&mut self, disk: &mut Disk, state: &mut ProviderState) {
        if !self.inputs.as_ref().is_some_and(Inputs::are_current) {
            let (outcome, inputs) = disk.track(|disk| self.read_secrets(disk));
            self.inputs = Some(inputs);
            match outcome {
                Ok(secrets) => self.take_up(secrets, state),
                Err(failure) if failure.cause == Cause::BeingWritten => {}
                Err(failure) => self.secret_trouble = Some(failure.message),
            }
        }
        state.trouble = None;
        if let Some(running) = &mut self.running {
            state.trouble = running.trouble.take();
            running.provider.refresh(disk, state);
            running.trouble = state.trouble.clone();
        }
        if self.secret_trouble.is_some() {
            state.trouble = self.secret_trouble.clone();
        }
    }
}
