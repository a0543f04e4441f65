//! The source behind `-name` and `-namespace`: tor-controller's OnionBalancedService, and the key in the pod's
//! Secret mount.

mod api;
mod compose;
mod object;

use std::error::Error;
use std::path::PathBuf;

pub use api::{API_VERSION, ApiError, KIND, bounded};
use kube::Client;
use tokio::sync::watch;

use self::api::Sighting;
use self::compose::Composer;
use super::watch::Watch;
use super::{Feed, Outlet, Update};
use crate::crypto::OnionAddress;

/// What the command line says.
pub struct Pod {
    pub name: String,
    pub namespace: String,
    pub key: PathBuf,
    /// Wins over the annotation's.
    pub status_config_map: Option<String>,
}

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

/// Fails if the key is broken now, or there is no cluster to ask. Whatever the API server does is outlasted.
pub async fn start(pod: Pod) -> Result<(Feed, Subject), Box<dyn Error>> {
    let (name, namespace) = (pod.name.clone(), pod.namespace.clone());
    let (composer, stamps) = Composer::new(pod)?;
    let client = api::connect().await?;
    let ((sighting, sightings), (told, present)) =
        (watch::channel(Sighting::default()), watch::channel(None));
    let (feed, outlet) = Feed::new(Update::default());
    tokio::spawn(api::follow(client.clone(), namespace.clone(), name.clone(), sighting));
    tokio::spawn(follow(composer, Watch::new(stamps), sightings, outlet, told));
    Ok((feed, Subject { client, name, namespace, present }))
}

async fn follow(
    mut composer: Composer,
    mut files: Watch,
    mut sightings: watch::Receiver<Sighting>,
    outlet: Outlet,
    told: watch::Sender<Option<Present>>,
) {
    loop {
        tokio::select! {
            Ok(()) = sightings.changed() => {}
            () = files.changed() => {}
            () = outlet.asked_to_reread() => {}
        }
        let sighting = sightings.borrow_and_update().clone();
        let composing = tokio::task::spawn_blocking(move || (composer.compose(&sighting), composer));
        let Ok((composition, back)) = composing.await else { return };
        (composer, files) = (back, Watch::new(composition.stamps));
        outlet.send(composition.update).await;
        told.send_replace(composition.present);
    }
}
