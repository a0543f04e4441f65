//! Keeps the ConfigMap of `--status-configmap`.

use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::agreement::{Agreement, Own, READ_INTERVAL, Step, Stored};
use super::peek::peek;
use crate::balancer::{BackendState, ServiceSnapshot};
use crate::clock::Clock;
use crate::discovery::kubernetes::{API_VERSION, ApiError, KIND, Present, Subject, bounded};
use crate::report::conditions::Report;
use crate::report::reachability::answer_name;
use crate::time::Moment;

pub(super) struct StatusMap {
    api: Api<DynamicObject>,
    owner: String,
    clock: Clock,
    agreement: Agreement,
    last_read: Option<LastRead>,
}

struct LastRead {
    at: Moment,
    /// The object that this replica wanted then.
    wanted: Value,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("it belongs to something else; choose another name")]
    NotOurs,
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl StatusMap {
    pub fn new(Subject { client, name, namespace, .. }: &Subject) -> Self {
        let resource = ApiResource::erase::<k8s_openapi::api::core::v1::ConfigMap>(&());
        Self {
            api: Api::namespaced_with(client.clone(), namespace, &resource),
            owner: name.clone(),
            clock: Clock::start(),
            agreement: Agreement::default(),
            last_read: None,
        }
    }

    pub async fn keep(&mut self, present: &Present, report: &Report) -> Result<(), String> {
        let (Some(name), Some(service)) = (&present.status_config_map, report.service(present.frontend))
        else {
            return Ok(());
        };
        // A new pod, or a new key, has nothing to say before its first confirmation.
        if service.last_confirmed.is_none() || (self.last_read.is_none() && !service.ready) {
            return Ok(());
        }
        let wanted = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": name,
                "labels": {"app.kubernetes.io/managed-by": MANAGER},
                "ownerReferences": [{"apiVersion": API_VERSION, "kind": KIND, "name": self.owner, "uid": present.uid}],
            },
            "data": data(service),
        });
        let now = self.clock.now().moment;
        let has_changed = self.last_read.as_ref().is_none_or(|read| read.wanted != wanted);
        let is_due = self.last_read.as_ref().is_none_or(|read| now.since(read.at) >= READ_INTERVAL);
        if !has_changed && !is_due {
            return Ok(());
        }
        if let Err(error) = self.read_and_act(name, &wanted, has_changed).await {
            // The other replicas may have been unable to answer a dispute, for the same reason.
            self.agreement = Agreement::default();
            return Err(format!("cannot keep the ConfigMap {name}: {error}"));
        }
        self.last_read = Some(LastRead { at: now, wanted });
        Ok(())
    }

    async fn read_and_act(&mut self, name: &str, wanted: &Value, has_changed: bool) -> Result<(), Error> {
        let Some(object) = peek(&self.api, name).await? else {
            return self.write(name, wanted).await;
        };
        let own = Own { data: &wanted["data"], has_changed };
        let stored = Stored {
            data: &object.data["data"],
            is_disputed: object.annotations().contains_key(DISPUTED),
            version: object.metadata.resource_version.as_deref().unwrap_or_default(),
        };
        match self.agreement.next_step(&own, &stored, self.clock.now().moment) {
            Step::Leave => Ok(()),
            Step::Write => self.write(name, wanted).await,
            Step::Dispute => self.set_mark(name, wanted, Some("true")).await,
            Step::Confirm => self.set_mark(name, wanted, None).await,
        }
    }

    async fn write(&self, name: &str, wanted: &Value) -> Result<(), Error> {
        self.check_is_ours(name, wanted).await?;
        bounded(self.api.patch(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(wanted))).await?;
        Ok(())
    }

    async fn set_mark(&self, name: &str, wanted: &Value, mark: Option<&str>) -> Result<(), Error> {
        self.check_is_ours(name, wanted).await?;
        let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        let patch = Patch::Merge(json!({"metadata": {"annotations": {DISPUTED: mark}}}));
        bounded(self.api.patch(name, &params, &patch)).await?;
        Ok(())
    }

    /// A dry run shows what would be there beside our own fields.
    async fn check_is_ours(&self, name: &str, wanted: &Value) -> Result<(), Error> {
        let params = PatchParams::apply(MANAGER).force().dry_run();
        let preview = bounded(self.api.patch(name, &params, &Patch::Apply(wanted))).await?;
        let keys = |data: &Value| data.as_object().map_or(0, serde_json::Map::len);
        let has_other_owner = preview.owner_references().len() > 1;
        let has_other_keys =
            keys(&preview.data["data"]) + keys(&preview.data["binaryData"]) > keys(&wanted["data"]);
        if has_other_owner || has_other_keys {
            return Err(Error::NotOurs);
        }
        Ok(())
    }
}

fn data(service: &ServiceSnapshot) -> Value {
    json!({
        "hostname": service.frontend.address.to_string(),
        "ready": service.ready.to_string(),
        "reachable": answer_name(service.reachability),
        "backends": service.backends.len().to_string(),
        "backendsUp": service.backends_in(BackendState::Up).to_string(),
    })
}

const MANAGER: &str = "onionbraid";
const DISPUTED: &str = "onionbraid/disputed";
