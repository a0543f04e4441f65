//! Lists and watches one object, whatever the API server does.
//!
//! Each watch lasts half a minute and is followed by a new list. A watch can go silent without failing, as
//! after a restore of etcd, so that is the only bound on how stale the view can be.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, WatchEvent, WatchParams};
use kube::{Api, Client};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::debug;

use super::object::{Object, ObjectState, ObjectView};
use crate::discovery::api_server::{ApiError, bounded};
use crate::time::{Backoff, Jitter};

pub const API_VERSION: &str = "tor.k8s.torproject.org/v1alpha2";
pub const KIND: &str = "OnionBalancedService";

/// Keeps `view` up to date, and notifies `wake` of each change to it.
pub(super) async fn follow(
    client: Client,
    namespace: String,
    name: String,
    view: watch::Sender<ObjectView>,
    wake: Arc<Notify>,
) {
    let (group, version) = API_VERSION.split_once('/').unwrap_or_default();
    let resource = ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk(group, version, KIND),
        "onionbalancedservices",
    );
    let api = Api::<DynamicObject>::namespaced_with(client, &namespace, &resource);
    let selector = format!("metadata.name={name}");
    let publish = |new: ObjectView| {
        if *view.borrow() != new {
            view.send_replace(new);
            wake.notify_one();
        }
    };
    let on_object = |object: Option<&DynamicObject>| {
        let state = object.map_or(ObjectState::Absent, |object| ObjectState::Present(Object::new(object)));
        publish(ObjectView { state, trouble: None });
    };
    let mut failures = 0;
    loop {
        match bounded(api.list(&ListParams::default().fields(&selector))).await {
            Ok(list) => {
                on_object(list.items.first());
                let started = Instant::now();
                let version = list.metadata.resource_version.unwrap_or_default();
                if let Ok(Err(error)) = timeout(RELIST, watch(&api, &selector, &version, on_object)).await {
                    debug!("the watch of {KIND} {namespace}/{name} ended: {}", ApiError::Failed(error));
                }
                if started.elapsed() > RETRY.longest {
                    failures = 0;
                    continue;
                }
            }
            Err(error) => {
                let state = view.borrow().state.clone();
                publish(ObjectView {
                    state,
                    trouble: Some(format!("cannot read {KIND} {namespace}/{name}: {error}")),
                });
            }
        }
        failures += 1;
        let wait = RETRY.after(failures, Jitter::draw(&mut rand::rng()));
        sleep(wait).await;
    }
}

async fn watch(
    api: &Api<DynamicObject>,
    selector: &str,
    version: &str,
    on_object: impl Fn(Option<&DynamicObject>),
) -> kube::Result<()> {
    let params = WatchParams::default().fields(selector).timeout(RELIST.as_secs() as u32).disable_bookmarks();
    let mut events = pin!(api.watch(&params, version).await?);
    while let Some(event) = events.next().await {
        match event? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => on_object(Some(&object)),
            WatchEvent::Deleted(_) => on_object(None),
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
        }
    }
    Ok(())
}

const RELIST: Duration = Duration::from_secs(30);
const RETRY: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(8) };
