//! Makes the writes of one Service, in order.

use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::autoscaling::v1::{Scale, ScaleSpec};
use k8s_openapi::api::core::v1 as core;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tracing::{debug, info, warn};

use super::lease::Mandate;
use super::mirror::{Mirrored, note_written};
use super::names::{MANAGER, ServiceId};
use super::objects::{Deployment, Pod, SWEEP_GRACE_SECONDS, Secret, settable};
use super::pacing::{Applied, Failure, Outcome};
use super::plan::Write;
use super::service::Service;
use super::status;
use super::world::World;
use crate::discovery::api_server::{ApiError, Essence, Objects, Unread, required};

#[derive(Clone)]
pub struct Writer {
    pub client: Client,
    /// Our own.
    pub namespace: String,
    pub world: watch::Sender<World>,
    pub mandate: Mandate,
}

impl Writer {
    /// A failure with our own objects ends the writes to them. The status is written even so, since it may tell of
    /// that failure. A status or a record that cannot be written holds nothing up.
    pub async fn write_all(self, id: &ServiceId, writes: Vec<Write>) -> Outcome {
        let mut outcome = Outcome::default();
        let mut has_object_failed = false;
        for write in &writes {
            let is_status = matches!(write, Write::Status { .. });
            if !(self.mandate.is_held() || write.needs_no_lease()) || (has_object_failed && !is_status) {
                continue;
            }
            debug!("Service {id}: going to {}", write.purpose());
            match self.write(id, write).await {
                Ok(applied) => outcome.applied.extend(applied),
                Err(error) => {
                    has_object_failed |= !is_status && !matches!(write, Write::ApplyRecord(_));
                    outcome.failure.get_or_insert(Failure::of(write, &error));
                }
            }
        }
        outcome
    }

    async fn write(&self, id: &ServiceId, write: &Write) -> Result<Option<Applied>, ApiError> {
        match write {
            Write::CreateKey(manifest) => {
                self.create_secret(manifest).await?;
                info!("Service {id} has a new key; back up the Secret {}", id.key_secret());
            }
            Write::CreateJoinSecret(manifest) => self.create_secret(manifest).await?,
            Write::RestoreKey(manifest) => {
                self.apply::<Secret>(&id.key_secret(), json!(manifest)).await?;
                info!("the key of Service {id} is back in the Secret {}", id.key_secret());
            }
            Write::MendJoinSecret(manifest) => {
                _ = self.apply::<Secret>(&id.join_secret(), json!(manifest)).await?
            }
            Write::ApplyRecord(manifest) => _ = self.apply::<Secret>(&id.record(), json!(manifest)).await?,
            Write::UnlabelKey => self.unlabel_key(id).await?,
            Write::Release => {
                if let Err(error) = self.release(id).await {
                    info!("Service {id} is no longer served, and keeps its last status: {error}");
                }
            }
            Write::ApplyDeployment(manifest) => {
                let written = self.apply::<Deployment>(&id.deployment(), manifest.clone()).await?;
                info!("applied the Deployment {} for Service {id}", id.deployment());
                // One that cannot be read counts as absent, and must not be applied again at once.
                written.read::<apps::Deployment>()?;
                return Ok(Some(Applied::deployment(manifest, &settable(&written))));
            }
            Write::FirstScale { version, replicas } => self.scale(id, version, *replicas).await?,
            Write::DeletePods => {
                let params = DeleteParams::default().grace_period(SWEEP_GRACE_SECONDS);
                self.own::<Pod>().delete_all(&id.selector(), &params).await?;
            }
            Write::DeleteDeployment => {
                self.own::<Deployment>().delete(&id.deployment()).await?;
                let fate = if self.world.borrow().has_usable_key(id) { "stays" } else { "is not" };
                info!(
                    "removed the backends of Service {id}; its key {fate} in the Secret {}",
                    id.key_secret()
                );
            }
            Write::DeleteJoinSecret => self.own::<Secret>().delete(&id.join_secret()).await?,
            Write::Status { manifest, events } => {
                return self.write_status(id, manifest, events).await.map(Some);
            }
        }
        Ok(None)
    }

    fn own<T: Essence>(&self) -> Objects<T::Of> {
        Objects::new(&self.client, &self.namespace)
    }

    async fn create_secret(&self, manifest: &core::Secret) -> Result<(), ApiError> {
        let created = self.own::<Secret>().create(&as_manager(), manifest).await?;
        note_written::<Secret>(&self.world, created);
        Ok(())
    }

    async fn apply<T: Mirrored>(&self, name: &str, manifest: Value) -> Result<Unread, ApiError> {
        let params = PatchParams::apply(MANAGER).force();
        let written = self.own::<T>().patch(name, &params, Patch::Apply(manifest)).await?;
        note_written::<T>(&self.world, written.clone());
        Ok(written)
    }

    async fn unlabel_key(&self, id: &ServiceId) -> Result<(), ApiError> {
        // The types cannot say the null that removes a label.
        let labels: Value = id.labels().into_keys().map(|name| (name, Value::Null)).collect();
        let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
        let written = self.own::<Secret>().patch(&id.key_secret(), &PatchParams::default(), patch).await?;
        note_written::<Secret>(&self.world, written);
        Ok(())
    }

    async fn release(&self, id: &ServiceId) -> Result<(), ApiError> {
        let Some(found) = self.beside::<core::Service>(id).find(&id.name).await? else { return Ok(()) };
        if let Some(Write::Status { manifest, .. }) =
            Service::of(found)?.and_then(|it| status::clear(&it, &self.namespace))
        {
            self.apply_status(id, &manifest).await?;
        }
        Ok(())
    }

    fn beside<K: k8s_openapi::Resource>(&self, id: &ServiceId) -> Objects<K> {
        Objects::new(&self.client, &id.namespace)
    }

    async fn apply_status(&self, id: &ServiceId, manifest: &core::Service) -> Result<Unread, ApiError> {
        let params = PatchParams::apply(MANAGER).force();
        self.beside::<core::Service>(id)
            .patch_part(&id.name, "status", &params, Patch::Apply(json!(manifest)))
            .await
    }

    /// It is no apply, which would have to name the size again each time or lose it.
    async fn scale(&self, id: &ServiceId, version: &str, replicas: i32) -> Result<(), ApiError> {
        let params =
            PatchParams { field_manager: Some(FIRST_SIZE_MANAGER.to_owned()), ..PatchParams::default() };
        let patch = Patch::Merge(json!(Scale {
            metadata: ObjectMeta { resource_version: Some(version.to_owned()), ..ObjectMeta::default() },
            spec: Some(ScaleSpec { replicas: Some(replicas) }),
            status: None,
        }));
        self.own::<Deployment>().patch_part(&id.deployment(), "scale", &params, patch).await.map(drop)
    }

    async fn write_status(
        &self,
        id: &ServiceId,
        manifest: &core::Service,
        events: &[core::Event],
    ) -> Result<Applied, ApiError> {
        let written = self.apply_status(id, manifest).await?;
        let version = required(written.resource_version(), "version")?;
        note_written::<Service>(&self.world, written);
        for event in events {
            // The conditions say the same, so an Event is not worth a second try.
            if let Err(error) = self.beside(id).create(&as_manager(), event).await {
                warn!("cannot write an Event for Service {id}: {error}");
                break;
            }
        }
        Ok(Applied::status(manifest, &version))
    }
}

fn as_manager() -> PostParams {
    PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() }
}

const FIRST_SIZE_MANAGER: &str = "onionbraid-initial-backends";
