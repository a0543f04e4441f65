//! The writes that bring the objects in our namespace to what they should be. A world that is as it should be gives
//! none.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1 as core;
use rand::CryptoRng;
use serde_json::Value;

use super::exposures::{Backends, Exposure};
use super::keys::KeyWrite;
use super::manifests::{self, is_fulfilled};
use super::names::ServiceId;
use super::objects::{KEY_ENTRY, Record, Secret};
use super::owner::{Owner, Ownership};
use super::start::Options;
use super::tenure::Tenure;
use super::world::World;
use crate::config::key_file::generate_pem;
use crate::crypto::JoinSecrets;

pub enum Write {
    /// Unlike an apply, this fails if the Secret exists, however stale our view is.
    CreateKey(core::Secret),
    CreateJoinSecret(core::Secret),
    /// These two name the version that they change.
    RestoreKey(core::Secret),
    MendJoinSecret(core::Secret),
    ApplyRecord(core::Secret),
    UnlabelKey,
    ApplyDeployment(Value),
    /// Gives a new Deployment of that version its size. From then on the size is not ours.
    FirstScale {
        version: String,
        replicas: i32,
    },
    DeletePods,
    DeleteDeployment,
    DeleteJoinSecret,
    /// Takes back the status of a Service in a namespace that is no longer served, if our rights still allow that.
    Release,
    /// The Events are made once the status has been written.
    Status {
        manifest: Box<core::Service>,
        events: Vec<core::Event>,
    },
}

impl Write {
    /// The Lease may have moved to a replica that never had the key. The write names its version, so it undoes nothing.
    pub fn needs_no_lease(&self) -> bool {
        matches!(self, Self::RestoreKey(_))
    }

    /// What follows "cannot".
    pub fn purpose(&self) -> &'static str {
        match self {
            Self::CreateKey(_) | Self::RestoreKey(_) | Self::UnlabelKey => "write the key's Secret",
            Self::ApplyRecord(_) => "write the record of the address",
            Self::CreateJoinSecret(_) | Self::MendJoinSecret(_) => "write the join secret",
            Self::ApplyDeployment(_) => "write the backends' Deployment",
            Self::FirstScale { .. } => "scale the backends' Deployment",
            Self::DeletePods => "delete the backends' pods",
            Self::DeleteDeployment => "delete the backends' Deployment",
            Self::DeleteJoinSecret => "delete the join secret",
            Self::Release | Self::Status { .. } => "write the Service's status",
        }
    }
}

/// Fails if the objects would have no owner.
pub fn writes_for(
    exposure: &Exposure,
    world: &World,
    options: &Options,
    rng: &mut impl CryptoRng,
) -> Result<Vec<Write>, String> {
    let id = &exposure.service.id;
    // Until the status has our name, another controller may be first.
    if exposure.tenure == Tenure::Open && world.deployment(id).is_none() {
        return Ok(Vec::new());
    }
    let mut writes = Vec::from_iter(exposure.key_write.as_ref().map(|write| key_write(id, write, rng)));
    writes.extend(record_write(id, exposure.record.as_ref(), world));
    let (frontend, target, is_private) = match &exposure.backends {
        Backends::Wanted { frontend, target, is_private } if !exposure.has_strayed_backends(world) => {
            (*frontend, target, *is_private)
        }
        Backends::LeftAlone => return Ok(writes),
        Backends::Wanted { .. } | Backends::Unwanted => {
            writes.extend(sweep(id, world));
            return Ok(writes);
        }
    };
    let owner = match &world.ownership {
        Ownership::Unowned => None,
        Ownership::Owned(owner) => Some(owner),
        Ownership::NotYetKnown => return Ok(writes),
        Ownership::Unusable(why) => return Err(why.clone()),
    };
    writes.extend(join_secret_write(exposure, world, owner, rng));

    let manifest = manifests::deployment(id, frontend, target, is_private, owner, options);
    match world.deployment(id) {
        Some(deployment) if deployment.is_being_deleted => {}
        Some(deployment) if is_fulfilled(&manifest, &deployment.settable) => {}
        _ => writes.push(Write::ApplyDeployment(manifest)),
    }
    let unsized_yet = world
        .deployment(id)
        .filter(|deployment| deployment.is_as_created && deployment.replicas != options.initial_backends);
    if let Some(deployment) = unsized_yet {
        let version = deployment.version.clone();
        writes.insert(0, Write::FirstScale { version, replicas: options.initial_backends });
    }
    Ok(writes)
}

pub fn key_write(id: &ServiceId, write: &KeyWrite, rng: &mut impl CryptoRng) -> Write {
    match write {
        KeyWrite::Create => {
            Write::CreateKey(manifests::key_secret(id, [(KEY_ENTRY, generate_pem(rng).as_bytes())]))
        }
        KeyWrite::Restore { held, version } => {
            let entries = held.entries.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice()));
            Write::RestoreKey(at_version(manifests::key_secret(id, entries), version))
        }
    }
}

pub fn record_write(id: &ServiceId, wanted: Option<&Record>, world: &World) -> Option<Write> {
    let record = wanted.filter(|wanted| world.record(id) != Some(wanted))?;
    Some(Write::ApplyRecord(manifests::record(id, record)))
}

/// The running backends have the secret that we remember, so that is the one to put back.
fn join_secret_write(
    exposure: &Exposure,
    world: &World,
    owner: Option<&Owner>,
    rng: &mut impl CryptoRng,
) -> Option<Write> {
    let id = &exposure.service.id;
    let existing = world.join_secret(id);
    let is_as_wanted = existing.is_some_and(|secret| {
        let is_owned = owner.is_none_or(|owner| secret.owner_uids.contains(&owner.uid));
        secret.text.is_some() && secret.made_for.is_some() && is_owned
    });
    if is_as_wanted {
        return None;
    }
    let text = exposure.join_secret.clone().unwrap_or_else(|| JoinSecrets::generate_text(rng));
    let manifest = manifests::join_secret(id, &text, owner);
    Some(match existing {
        Some(secret) => Write::MendJoinSecret(at_version(manifest, &secret.version)),
        None => Write::CreateJoinSecret(manifest),
    })
}

fn at_version(mut manifest: core::Secret, version: &str) -> core::Secret {
    manifest.metadata.resource_version = Some(version.to_owned());
    manifest
}

/// The Services that have something with our labels.
pub fn services_with_objects(world: &World) -> BTreeSet<&ServiceId> {
    let mut ids: BTreeSet<_> = world.pods.iter().map(|pod| &pod.made_for).collect();
    ids.extend(world.deployments.iter().filter_map(|deployment| deployment.made_for.as_ref()));
    for secret in world.secrets.iter() {
        match secret.as_ref() {
            Secret::Join(secret) => ids.extend(&secret.made_for),
            Secret::Key(secret) => ids.extend(&secret.labelled_for),
            Secret::Record(..) => {}
        }
    }
    ids
}

/// Removes all that a Service has but its key and its record. The pods go first, since a kubelet does not reliably shorten the long
/// grace period that they would get by going with their Deployment.
pub fn sweep(id: &ServiceId, world: &World) -> Vec<Write> {
    let mut writes = Vec::new();
    let mut pods = world.pods.iter().filter(|pod| pod.made_for == *id);
    if pods.any(|pod| !pod.is_swept) {
        writes.push(Write::DeletePods);
    }
    if world.deployment(id).is_some_and(|deployment| !deployment.is_being_deleted) {
        writes.push(Write::DeleteDeployment);
    }
    if world.join_secret(id).is_some_and(|secret| secret.made_for.is_some()) {
        writes.push(Write::DeleteJoinSecret);
    }
    writes
}
