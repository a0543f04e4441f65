//! The Secret that keeps the guards of one set of pods. Each entry is a place, and is named by its number.
//!
//! Any replica may write it, since each write names the version that it changes.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Client, ResourceExt};
use serde_json::json;
use tracing::warn;

use super::api_server::{ApiError, Objects, connect, has_ended, is_ready};
use crate::config::parse_object_name;
use crate::guards::places::{Choice, Holder, Place, choose};
use crate::guards::{Guards, Store};

/// Pods that start together lose races to each other.
const MOST_ATTEMPTS: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuardSecret {
    pub namespace: String,
    pub name: String,
}

/// One pod's place in such a Secret.
pub struct PodPlace {
    secret: GuardSecret,
    pod: String,
    /// For a backend, which could give any pod's name: where it was reached.
    reached_at: Option<IpAddr>,
    client: Option<Client>,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("it does not exist, and cannot be made; `helm upgrade` makes it again")]
    Missing,
    #[error("the backend's host name is not that of a pod at its address")]
    NotThatPod,
}

impl GuardSecret {
    pub fn place_of(&self, pod: &str, reached_at: Option<IpAddr>) -> PodPlace {
        PodPlace { secret: self.clone(), pod: pod.to_owned(), reached_at, client: None }
    }
}

impl PodPlace {
    /// Takes a place unless the pod has one, puts `own` there unless that is empty, and returns what is there then.
    /// `None` if the pod had better wait for a place.
    pub async fn exchange(&mut self, own: &Guards) -> Result<Option<Guards>, String> {
        let client = match &self.client {
            Some(client) => client.clone(),
            None => self.client.insert(connect().await?).clone(),
        };
        let namespace = &self.secret.namespace;
        let (secrets, pods) = (Objects::new(&client, namespace), Objects::new(&client, namespace));
        let mut attempts = 1;
        loop {
            match self.attempt(&secrets, &pods, own).await {
                Err(Fault::Api(error)) if error.code() == Some(409) && attempts < MOST_ATTEMPTS => {
                    attempts += 1
                }
                outcome => return outcome.map_err(|why| format!("cannot use {}: {why}", self.secret)),
            }
        }
    }

    async fn attempt(
        &self,
        secrets: &Objects<Secret>,
        pods: &Objects<Pod>,
        own: &Guards,
    ) -> Result<Option<Guards>, Fault> {
        if let Some(ip) = self.reached_at {
            let name = parse_object_name(&self.pod).map_err(|_| Fault::NotThatPod)?;
            pods.get(&name).await?.filter(|pod| has_address(pod, ip)).ok_or(Fault::NotThatPod)?;
        }
        let secret = self.get_or_make(secrets).await?;
        let texts = texts_in(&secret);
        let places: Vec<_> = texts.iter().map(|(number, text)| (*number, Place::parse(text))).collect();

        let mut index = places.iter().position(|(_, place)| place.holder.as_ref() == Some(&self.pod));
        if index.is_none() {
            let mut standings = Vec::new();
            for (_, place) in &places {
                let pod = match &place.holder {
                    Some(name) => pods.get(name).await?,
                    None => None,
                };
                standings.push((&place.guards, pod.as_ref().map_or(Holder::Gone, standing_of)));
            }
            match choose(&standings, own) {
                Choice::Take(free) => index = Some(free),
                Choice::Add => {}
                Choice::Wait => return Ok(None),
            }
        }
        let (number, mut place) = match index {
            Some(index) => places[index].clone(),
            None => ((0..).find(|number| !texts.contains_key(number)).unwrap_or_default(), Place::default()),
        };
        if texts.get(&number).is_some_and(|text| *text != place.text()) {
            warn!(
                "entry {number} of {} is damaged, and the guards that it has lost are replaced",
                self.secret
            );
        }
        place.holder = Some(self.pod.clone());
        if !own.is_empty() {
            place.guards = own.clone();
        }
        if texts.get(&number) != Some(&place.text()) {
            let change = Secret {
                metadata: ObjectMeta { resource_version: secret.resource_version(), ..ObjectMeta::default() },
                string_data: Some([(number.to_string(), place.text())].into()),
                ..Secret::default()
            };
            secrets.patch(&self.secret.name, &PatchParams::default(), Patch::Merge(json!(change))).await?;
        }
        Ok(Some(place.guards))
    }

    /// The controller may make Secrets. A balancer may not, and the chart makes its own.
    async fn get_or_make(&self, secrets: &Objects<Secret>) -> Result<Secret, Fault> {
        if let Some(secret) = secrets.get(&self.secret.name).await? {
            return Ok(secret);
        }
        let metadata = ObjectMeta { name: Some(self.secret.name.clone()), ..ObjectMeta::default() };
        match secrets.create(&PostParams::default(), &Secret { metadata, ..Secret::default() }).await {
            Err(error) if error.code() == Some(403) => Err(Fault::Missing),
            made => Ok(made?.read().map_err(ApiError::from)?),
        }
    }
}

impl Store for PodPlace {
    async fn put(&mut self, guards: &Guards) -> Result<(), String> {
        self.exchange(guards).await.map(drop)
    }
}

fn texts_in(secret: &Secret) -> BTreeMap<u32, String> {
    let text = |(name, bytes): (&String, &ByteString)| {
        let number = name.parse().ok().filter(|number: &u32| number.to_string() == *name)?;
        Some((number, String::from_utf8_lossy(&bytes.0).into_owned()))
    };
    secret.data.iter().flatten().filter_map(text).collect()
}

fn has_address(pod: &Pod, ip: IpAddr) -> bool {
    let mut addresses = pod.status.iter().flat_map(|status| status.pod_ips.iter().flatten());
    addresses.any(|entry| entry.ip.parse() == Ok(ip))
}

fn standing_of(pod: &Pod) -> Holder {
    if has_ended(pod) {
        Holder::Gone
    } else if pod.metadata.deletion_timestamp.is_some() {
        Holder::Leaving
    } else if is_ready(pod) {
        Holder::Ready
    } else {
        Holder::Unready
    }
}

impl fmt::Display for GuardSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Secret {}/{}", self.namespace, self.name)
    }
}
