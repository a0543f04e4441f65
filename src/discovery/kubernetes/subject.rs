//! What the reporting of Events and of the status ConfigMap needs to know.

use kube::Client;
use tokio::sync::watch;

use crate::crypto::OnionAddress;

/// The object that the daemon reports on.
pub struct Subject {
    pub client: Client,
    pub name: String,
    pub namespace: String,
    /// `None` while the object does not exist, or has not been seen.
    pub present: watch::Receiver<Option<Present>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Present {
    pub uid: String,
    /// The service that the object stands for.
    pub frontend: OnionAddress,
    pub status_config_map: Option<String>,
    pub faults: Vec<Fault>,
}

/// Something wrong with the object or the Secret, worth an Event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub reason: &'static str,
    pub message: String,
}
