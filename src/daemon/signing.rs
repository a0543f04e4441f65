//! Signs descriptors on other threads, so that a burst uses every core and never holds up the loop.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::balancer::UnsignedUpload;
use crate::control::Client;

pub(super) struct Signing {
    cores: Arc<Semaphore>,
}

impl Signing {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { cores: Arc::new(Semaphore::new(cores.min(MAX_THREADS))) }
    }

    /// The balancer bounds the open uploads, and so those that wait here. They may overtake each other,
    /// as they may on their circuits.
    pub fn sign_and_upload(&self, upload: UnsignedUpload, tor: Client) {
        let cores = self.cores.clone();
        tokio::spawn(async move {
            let _core = cores.acquire().await;
            _ = tokio::task::spawn_blocking(move || tor.upload(&upload.sign())).await;
        });
    }
}

/// More could not be kept busy by the one loop.
const MAX_THREADS: usize = 4;
