//! Follows the addresses of a Service's pods: those that are not ready, and those that are terminating, too.
//!
//! Each watch lasts half a minute and is followed by a new list, since a watch can go silent without failing.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::addresses::Addresses;
use crate::config::JOIN_PORT;
use crate::discovery::api_server::{bounded, connect};
use crate::time::{Backoff, Jitter};

const RELIST: Duration = Duration::from_secs(30);
const RETRY: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(8) };

pub(super) async fn follow(namespace: String, service: String, addresses: watch::Sender<Addresses>) {
    let selector = format!("kubernetes.io/service-name={service}");
    let subject = format!("the Service {namespace}/{service}");
    let publish = |slices: &BTreeMap<String, EndpointSlice>| {
        let missing = format!("{subject} has no EndpointSlice; check that it exists, and has a selector");
        addresses.send_replace(Addresses {
            known: Some(slices.values().flat_map(addresses_in).collect()),
            trouble: slices.is_empty().then_some(missing),
        });
    };
    let mut failures = 0_u32;
    loop {
        let began = Instant::now();
        if let Err(why) = list_and_watch(&namespace, &selector, publish).await {
            let trouble = format!("cannot read the EndpointSlices of {subject}: {why}");
            addresses.send_modify(|addresses| addresses.trouble = Some(trouble));
        } else if began.elapsed() > RETRY.longest {
            failures = 0;
            continue;
        }
        failures = failures.saturating_add(1);
        let wait = RETRY.after(failures, Jitter::draw(&mut rand::rng()));
        sleep(wait).await;
    }
}

/// Fails only if the list does. However the watch ends, the next list makes up for it.
async fn list_and_watch(
    namespace: &str,
    selector: &str,
    publish: impl Fn(&BTreeMap<String, EndpointSlice>),
) -> Result<(), String> {
    let api = Api::<EndpointSlice>::namespaced(connect().await?, namespace);
    let list =
        bounded(api.list(&ListParams::default().labels(selector))).await.map_err(|why| why.to_string())?;
    let version = list.metadata.resource_version.unwrap_or_default();
    let mut slices: BTreeMap<_, _> = list.items.into_iter().map(|slice| (slice.name_any(), slice)).collect();
    publish(&slices);

    let watching = async {
        let params =
            WatchParams::default().labels(selector).timeout(RELIST.as_secs() as u32).disable_bookmarks();
        let Ok(events) = api.watch(&params, &version).await else { return };
        let mut events = pin!(events);
        while let Some(Ok(event)) = events.next().await {
            match event {
                WatchEvent::Added(slice) | WatchEvent::Modified(slice) => {
                    slices.insert(slice.name_any(), slice)
                }
                WatchEvent::Deleted(slice) => slices.remove(&slice.name_any()),
                WatchEvent::Bookmark(_) | WatchEvent::Error(_) => return,
            };
            publish(&slices);
        }
    };
    _ = timeout(RELIST, watching).await;
    Ok(())
}

/// The port is the one named `join`, if there is one.
fn addresses_in(slice: &EndpointSlice) -> BTreeSet<SocketAddr> {
    let named_join = slice.ports.iter().flatten().find(|port| port.name.as_deref() == Some("join"));
    let port = named_join.and_then(|port| u16::try_from(port.port?).ok()).unwrap_or(JOIN_PORT);
    let first_addresses = slice.endpoints.iter().filter_map(|endpoint| endpoint.addresses.first());
    first_addresses.filter_map(|ip| Some(SocketAddr::new(ip.parse().ok()?, port))).collect()
}
