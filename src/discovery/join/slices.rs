//! Follows the addresses of a Service's pods: those that are not ready, and those that are terminating, too.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::watcher::Config;
use tokio::sync::watch;
use tokio::time::sleep;

use super::provider::Addresses;
use crate::config::JOIN_PORT;
use crate::discovery::api_server::{Collection, Essence, Unread, Unreadable, Watch, connect};

const RELIST: Duration = Duration::from_secs(30);
const RECONNECT: Duration = Duration::from_secs(5);

pub(super) async fn follow(namespace: String, service: String, addresses: watch::Sender<Addresses>) {
    let subject = &format!("the EndpointSlices of the Service {namespace}/{service}");
    let missing = format!(
        "the Service {namespace}/{service} has no EndpointSlice; check that it exists, and has a selector"
    );
    let client = loop {
        match connect().await {
            Ok(client) => break client,
            Err(why) => {
                addresses.send_modify(|it| it.trouble = Some(format!("cannot follow {subject}: {why}")))
            }
        }
        sleep(RECONNECT).await;
    };
    let mut slices = Collection::<Slice>::default();
    let mut hear = |news| {
        if slices.hear(news) {
            let known = slices.iter().flat_map(|slice| &slice.0).copied().collect();
            let is_missing = slices.iter().next().is_none();
            addresses.send_replace(Addresses {
                known: slices.has_been_listed.then_some(known),
                trouble: slices.trouble.clone().or_else(|| is_missing.then(|| missing.clone())),
            });
        }
    };
    let selectors = Config::default().labels(&format!("kubernetes.io/service-name={service}"));
    let watch = Watch { subject, namespace: &namespace, selectors, relist: RELIST };
    watch.follow::<EndpointSlice>(client, &mut hear).await
}

#[derive(PartialEq)]
struct Slice(BTreeSet<SocketAddr>);

impl Essence for Slice {
    type Of = EndpointSlice;

    /// The port is the one named `join`, if there is one.
    fn of(object: Unread) -> Result<Option<Self>, Unreadable> {
        let slice: EndpointSlice = object.read()?;
        let named_join = slice.ports.iter().flatten().find(|port| port.name.as_deref() == Some("join"));
        let port = named_join.and_then(|port| u16::try_from(port.port?).ok()).unwrap_or(JOIN_PORT);
        let first_addresses = slice.endpoints.iter().filter_map(|endpoint| endpoint.addresses.first());
        Ok(Some(Self(
            first_addresses.filter_map(|ip| Some(SocketAddr::new(ip.parse().ok()?, port))).collect(),
        )))
    }
}
