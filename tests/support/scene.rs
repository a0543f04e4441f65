use onionbraid::clock;
use onionbraid::crypto::{OnionAddress, RelayId};

use super::daemon::Install;
use super::keys::{KeyFile, KeyFormat};
use super::process::Process;
use super::scripted::ScriptedTor;
use super::synthetic::Backend;

/// One service, and a scripted tor that knows its backends.
pub struct Scene {
    pub tor: ScriptedTor,
    pub backends: Vec<Backend>,
    pub key: KeyFile,
    pub install: Install,
}

impl Scene {
    pub fn new(backends: u64) -> Self {
        let scene = Self::without_tor(100, backends);
        scene.tor.listen();
        scene
    }

    pub fn without_tor(relays: u64, backends: u64) -> Self {
        let backends: Vec<_> = (1..=backends).map(|number| Backend::new(number, clock::wall())).collect();
        let key = KeyFile::new(KeyFormat::Pem);
        let install = Install::new(&[(&key, &backends.iter().map(Backend::address).collect::<Vec<_>>())]);
        Self { tor: ScriptedTor::stopped(relays, &backends), backends, key, install }
    }

    pub fn addresses(&self) -> Vec<OnionAddress> {
        self.backends.iter().map(Backend::address).collect()
    }

    /// How often tor has been asked for the descriptor of any of the backends.
    pub fn backend_fetches(&self) -> usize {
        self.addresses().iter().map(|address| self.tor.count(&format!("HSFETCH {}", address.bare()))).sum()
    }

    pub fn start(&self) -> Process {
        self.install.start(&self.tor.socket())
    }

    #[track_caller]
    pub fn await_published(&self) {
        self.tor.await_published(&self.key.address, &self.backends);
    }

    /// Waits until exactly these backends are published.
    #[track_caller]
    pub fn await_only(&self, indices: &[usize]) {
        let backends: Vec<_> = indices.iter().map(|index| self.backends[*index].clone()).collect();
        self.tor.await_published(&self.key.address, &backends);
    }

    pub fn responsible(&self) -> Vec<RelayId> {
        let view = self.tor.state().view.clone();
        view.rings[0].store_set(&self.key.address.blind(view.rings[0].slot.period))
    }
}
