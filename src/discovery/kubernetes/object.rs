//! Follows an OnionBalancedService: what it says, and which of the backends in its status are ours.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use kube::api::ObjectMeta;
use kube::runtime::watcher::Config;
use serde::Deserialize;
use tokio::sync::{Notify, watch};

use crate::config::{ANNOTATION, Stray, find_strays};
use crate::discovery::api_server::{Collection, Essence, Unread, Unreadable, Watch, pairs, required};

pub const API_VERSION: &str = "tor.k8s.torproject.org/v1alpha2";
pub const KIND: &str = "OnionBalancedService";
const RELIST: Duration = Duration::from_secs(30);

/// As far as we read it. A new one has no status, and the operator fills that in bit by bit.
#[derive(Deserialize)]
pub(super) struct OnionBalancedService {
    metadata: ObjectMeta,
    /// Without one, no backend is wanted.
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
struct Spec {
    backends: u64,
}

#[derive(Default, Deserialize)]
struct Status {
    hostname: Option<String>,
    #[serde(default)]
    backends: BTreeMap<String, BackendStatus>,
}

#[derive(Deserialize)]
struct BackendStatus {
    hostname: Option<String>,
}

impl k8s_openapi::Resource for OnionBalancedService {
    const API_VERSION: &str = API_VERSION;
    const GROUP: &str = "tor.k8s.torproject.org";
    const KIND: &str = KIND;
    const VERSION: &str = "v1alpha2";
    const URL_PATH_SEGMENT: &str = "onionbalancedservices";
    type Scope = k8s_openapi::NamespaceResourceScope;
}

/// What the API server last said.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ObjectView {
    pub state: ObjectState,
    /// Why it may be out of date.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum ObjectState {
    #[default]
    NotKnownYet,
    Absent,
    Present(Arc<Object>),
}

/// Only the fields that matter, so that a change to any other is no change.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Object {
    pub uid: String,
    /// Empty if it has none, which means the defaults.
    pub annotation: String,
    pub strays: Vec<Stray>,
    /// The frontend's, once the operator has written it.
    pub hostname: Option<String>,
    /// By number.
    pub backends: Vec<StatusEntry>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct StatusEntry {
    number: u64,
    pub name: String,
    /// `None` until its pod has started tor.
    pub hostname: Option<String>,
}

/// Keeps `view` up to date, and notifies `wake` of each change to it.
pub(super) async fn follow(
    client: Client,
    namespace: String,
    name: String,
    view: watch::Sender<ObjectView>,
    wake: Arc<Notify>,
) {
    let mut objects = Collection::<Object>::default();
    let mut hear = |news| {
        objects.hear(news);
        let state = match objects.get(&name) {
            Some(object) => ObjectState::Present(object.clone()),
            None if objects.has_been_listed => ObjectState::Absent,
            None => ObjectState::NotKnownYet,
        };
        let new = ObjectView { state, trouble: objects.trouble.clone() };
        if *view.borrow() != new {
            view.send_replace(new);
            wake.notify_one();
        }
    };
    let subject = &format!("{KIND} {namespace}/{name}");
    let selectors = Config::default().fields(&format!("metadata.name={name}"));
    let watch = Watch { subject, namespace: &namespace, selectors, relist: RELIST };
    watch.follow::<OnionBalancedService>(client, &mut hear).await
}

impl Essence for Object {
    type Of = OnionBalancedService;

    /// The operator lists every OnionService of the namespace, and keeps those that a scale-down has made
    /// surplus. Only their names tell ours from strangers.
    fn of(object: Unread) -> Result<Option<Self>, Unreadable> {
        let OnionBalancedService { metadata, spec, status } = object.read()?;
        let prefix = format!("{}-tor-obb-", required(metadata.name, "name")?);
        let mut backends = Vec::new();
        for (name, entry) in status.backends {
            let number = name.strip_prefix(&prefix).and_then(plain_number);
            if let Some(number) = number.filter(|number| (1..=spec.backends).contains(number)) {
                backends.push(StatusEntry { number, name, hostname: trimmed(entry.hostname) });
            }
        }
        backends.sort_by_key(|entry| entry.number);
        let annotations = metadata.annotations.unwrap_or_default();
        let labels = metadata.labels.unwrap_or_default();
        Ok(Some(Self {
            uid: required(metadata.uid, "uid")?,
            annotation: annotations.get(ANNOTATION).cloned().unwrap_or_default(),
            strays: find_strays(pairs(&annotations), pairs(&labels), &[ANNOTATION]),
            hostname: trimmed(status.hostname),
            backends,
        }))
    }
}

/// Without a sign or leading zeros.
fn plain_number(digits: &str) -> Option<u64> {
    digits.parse::<u64>().ok().filter(|number| number.to_string() == digits)
}

fn trimmed(hostname: Option<String>) -> Option<String> {
    Some(hostname?.trim().to_owned()).filter(|hostname| !hostname.is_empty())
}
