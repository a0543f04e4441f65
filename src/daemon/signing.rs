//! Signs descriptors on another thread, so that a burst never holds up the loop.

use std::io;
use std::sync::mpsc;

use crate::balancer::UnsignedUpload;
use crate::control::Client;

/// One thread is enough, since verifying a service's backends takes the loop longer than signing takes this.
pub(super) struct Signing {
    uploads: mpsc::Sender<(UnsignedUpload, Client)>,
}

impl Signing {
    pub fn start() -> io::Result<Self> {
        let (uploads, queue) = mpsc::channel::<(UnsignedUpload, Client)>();
        // This is the usual size. Naming it lets a test use RUST_MIN_STACK to make only later threads fail to start.
        std::thread::Builder::new().name("signing".to_owned()).stack_size(2 << 20).spawn(move || {
            for (upload, tor) in queue {
                tor.upload(&upload.sign());
            }
        })?;
        Ok(Self { uploads })
    }

    /// The balancer bounds the open uploads, and so those that wait here.
    pub fn sign_and_upload(&self, upload: UnsignedUpload, tor: Client) {
        _ = self.uploads.send((upload, tor));
    }
}
