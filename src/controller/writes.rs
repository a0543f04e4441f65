//! Makes the writes of one Service, in order.

use k8s_openapi::api::core::v1::Event;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tracing::{debug, info, warn};

use super::lease::Mandate;
use super::mirror::{Mirrored, note_written};
use super::names::{MANAGER, ServiceId};
use super::objects::{Deployment, Pod, SWEEP_GRACE_SECONDS, Secret};
use super::pacing::{Applied, Failure, Outcome};
use super::plan::Write;
use super::service::Service;
use super::status;
use super::world::World;
use crate::discovery::kubernetes::{ApiError, bounded};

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
                self.apply::<Secret>(&id.key_secret(), manifest).await?;
                info!("the key of Service {id} is back in the Secret {}", id.key_secret());
            }
            Write::MendJoinSecret(manifest) => _ = self.apply::<Secret>(&id.join_secret(), manifest).await?,
            Write::ApplyRecord(manifest) => _ = self.apply::<Secret>(&id.record(), manifest).await?,
            Write::UnlabelKey => self.unlabel_key(id).await?,
            Write::Release => {
                if let Err(error) = self.release(id).await {
                    info!("Service {id} is no longer served, and keeps its last status: {error}");
                }
            }
            Write::ApplyDeployment(manifest) => {
                let written = self.apply::<Deployment>(&id.deployment(), manifest).await?;
                info!("applied the Deployment {} for Service {id}", id.deployment());
                let deployment = Deployment::parse(&json!(written));
                return Ok(deployment.map(|deployment| Applied::new(manifest, &deployment.settable)));
            }
            Write::FirstScale { version, replicas } => self.scale(id, version, *replicas).await?,
            Write::DeletePods => {
                let params = DeleteParams::default().grace_period(SWEEP_GRACE_SECONDS);
                let ours = ListParams::default().labels(&id.selector());
                bounded(self.own::<Pod>().delete_collection(&params, &ours)).await?;
            }
            Write::DeleteDeployment => {
                self.delete::<Deployment>(&id.deployment()).await?;
                let fate = if self.world.borrow().has_usable_key(id) { "stays" } else { "is not" };
                info!(
                    "removed the backends of Service {id}; its key {fate} in the Secret {}",
                    id.key_secret()
                );
            }
            Write::DeleteJoinSecret => self.delete::<Secret>(&id.join_secret()).await?,
            Write::Status { manifest, events } => {
                return self.write_status(id, manifest, events).await.map(Some);
            }
        }
        Ok(None)
    }

    fn own<T: Mirrored>(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, &T::resource())
    }

    async fn create_secret(&self, manifest: &Value) -> Result<(), ApiError> {
        let created = create(&self.own::<Secret>(), manifest).await?;
        note_written::<Secret>(&self.world, &created);
        Ok(())
    }

    async fn apply<T: Mirrored>(&self, name: &str, manifest: &Value) -> Result<DynamicObject, ApiError> {
        let params = PatchParams::apply(MANAGER).force();
        let written = bounded(self.own::<T>().patch(name, &params, &Patch::Apply(manifest))).await?;
        note_written::<T>(&self.world, &written);
        Ok(written)
    }

    async fn unlabel_key(&self, id: &ServiceId) -> Result<(), ApiError> {
        let mut labels = id.labels();
        labels.as_object_mut().into_iter().flatten().for_each(|(_, value)| *value = Value::Null);
        let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
        let written =
            bounded(self.own::<Secret>().patch(&id.key_secret(), &PatchParams::default(), &patch)).await?;
        note_written::<Secret>(&self.world, &written);
        Ok(())
    }

    async fn release(&self, id: &ServiceId) -> Result<(), ApiError> {
        let services = self.beside(id, &Service::resource());
        let found =
            bounded(services.list(&ListParams::default().fields(&format!("metadata.name={}", id.name))))
                .await?;
        let service = found.items.first().and_then(|object| Service::parse(&json!(object)));
        if let Some(Write::Status { manifest, .. }) =
            service.and_then(|it| status::clear(&it, &self.namespace))
        {
            self.apply_status(id, &manifest).await?;
        }
        Ok(())
    }

    fn beside(&self, id: &ServiceId, resource: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &id.namespace, resource)
    }

    async fn apply_status(&self, id: &ServiceId, manifest: &Value) -> Result<DynamicObject, ApiError> {
        let params = PatchParams::apply(MANAGER).force();
        let services = self.beside(id, &Service::resource());
        bounded(services.patch_status(&id.name, &params, &Patch::Apply(manifest))).await
    }

    /// It is no apply, which would have to name the size again each time or lose it.
    async fn scale(&self, id: &ServiceId, version: &str, replicas: u32) -> Result<(), ApiError> {
        let params =
            PatchParams { field_manager: Some(FIRST_SIZE_MANAGER.to_owned()), ..PatchParams::default() };
        let patch =
            Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": {"replicas": replicas}}));
        bounded(self.own::<Deployment>().patch_scale(&id.deployment(), &params, &patch)).await.map(drop)
    }

    async fn delete<T: Mirrored>(&self, name: &str) -> Result<(), ApiError> {
        bounded(self.own::<T>().delete(name, &DeleteParams::background())).await.map(drop)
    }

    async fn write_status(
        &self,
        id: &ServiceId,
        manifest: &Value,
        events: &[Value],
    ) -> Result<Applied, ApiError> {
        let written = self.apply_status(id, manifest).await?;
        note_written::<Service>(&self.world, &written);
        for event in events {
            // The conditions say the same, so an Event is not worth a second try.
            if let Err(error) = create(&self.beside(id, &ApiResource::erase::<Event>(&())), event).await {
                warn!("cannot write an Event for Service {id}: {error}");
                break;
            }
        }
        Ok(Applied::new(manifest, &json!(written.resource_version())))
    }
}

async fn create(api: &Api<DynamicObject>, manifest: &Value) -> Result<DynamicObject, ApiError> {
    let object = serde_json::from_value(manifest.clone())
        .map_err(|error| ApiError::Failed(kube::Error::SerdeError(error)))?;
    let params = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
    bounded(api.create(&params, &object)).await
}

const FIRST_SIZE_MANAGER: &str = "onionbraid-initial-backends";
