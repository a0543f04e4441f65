//! Looks up the ConfigMap that `--owner` names. It asks again and again, since that needs only the right to get it.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use kube::api::ObjectMeta;
use tokio::sync::watch;
use tokio::time::sleep;

use super::world::World;
use crate::discovery::api_server::Objects;

const LOOK_EVERY: Duration = Duration::from_secs(5);

/// What the backends and the join secrets are to be deleted with.
#[derive(Clone, Default, PartialEq, Eq)]
pub enum Ownership {
    #[default]
    Unowned,
    NotYetKnown,
    Owned(Owner),
    /// With the reason.
    Unusable(String),
}

/// A ConfigMap in our own namespace.
#[derive(Clone, PartialEq, Eq)]
pub struct Owner {
    pub name: String,
    pub uid: String,
}

pub async fn follow(client: Client, namespace: String, name: String, world: watch::Sender<World>) {
    let api = Objects::<ConfigMap>::new(&client, &namespace);
    let unusable =
        |why: &str| Ownership::Unusable(format!("the ConfigMap {name}, which `--owner` names, {why}"));
    loop {
        let found = match api.get(&name).await.map(|found| found.map(|object| object.metadata)) {
            Ok(Some(ObjectMeta { uid: Some(uid), deletion_timestamp: None, .. })) => {
                Some(Ownership::Owned(Owner { name: name.clone(), uid }))
            }
            Ok(_) => Some(unusable("does not exist")),
            Err(error) if error.code() == Some(403) => Some(unusable("may not be read by the controller")),
            // The mirrors tell of an API server that is away.
            Err(_) => None,
        };
        if let Some(found) = found {
            world.send_if_modified(|world| std::mem::replace(&mut world.ownership, found.clone()) != found);
        }
        sleep(LOOK_EVERY).await;
    }
}
