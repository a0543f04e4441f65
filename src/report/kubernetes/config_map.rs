//! Keeps the ConfigMap of `--status-configmap`.

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::{ObjectMeta, Patch, PatchParams};
use serde_json::json;

use super::agreement::{Agreement, Data, Own, READ_INTERVAL, Step, Stored};
use crate::balancer::{BackendState, ServiceSnapshot};
use crate::clock::Clock;
use crate::discovery::api_server::{ApiError, Objects, Unreadable, required};
use crate::discovery::kubernetes::{API_VERSION, KIND, Present, Subject};
use crate::report::conditions::Report;
use crate::report::reachability::answer_name;
use crate::time::Moment;

pub(super) struct StatusMap {
    api: Objects<ConfigMap>,
    owner: String,
    clock: Clock,
    agreement: Agreement,
    last_read: Option<LastRead>,
}

struct LastRead {
    at: Moment,
    wanted: Wanted,
}

/// What this replica would have the ConfigMap be.
#[derive(PartialEq)]
struct Wanted {
    name: String,
    owner_uid: String,
    data: Data,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("it belongs to something else; choose another name")]
    NotOurs,
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

impl StatusMap {
    pub fn new(Subject { client, name, namespace, .. }: &Subject) -> Self {
        Self {
            api: Objects::new(client, namespace),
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
        let wanted = Wanted { name: name.clone(), owner_uid: present.uid.clone(), data: data(service) };
        let now = self.clock.now().moment;
        let has_changed = self.last_read.as_ref().is_none_or(|read| read.wanted != wanted);
        let is_due = self.last_read.as_ref().is_none_or(|read| now.since(read.at) >= READ_INTERVAL);
        if !has_changed && !is_due {
            return Ok(());
        }
        if let Err(error) = self.read_and_act(&wanted, has_changed).await {
            // The other replicas may have been unable to answer a dispute, for the same reason.
            self.agreement = Agreement::default();
            return Err(format!("cannot keep the ConfigMap {name}: {error}"));
        }
        self.last_read = Some(LastRead { at: now, wanted });
        Ok(())
    }

    async fn read_and_act(&mut self, wanted: &Wanted, has_changed: bool) -> Result<(), Error> {
        let Some(object) = self.api.peek(&wanted.name).await? else {
            return self.write(wanted).await;
        };
        let own = Own { data: &wanted.data, has_changed };
        let stored = Stored {
            is_disputed: object.annotations().contains_key(DISPUTED),
            version: &required(object.resource_version(), "version")?,
            data: &object.data.unwrap_or_default(),
        };
        match self.agreement.next_step(&own, &stored, self.clock.now().moment) {
            Step::Leave => Ok(()),
            Step::Write => self.write(wanted).await,
            Step::Dispute => self.set_mark(wanted, Some("true")).await,
            Step::Confirm => self.set_mark(wanted, None).await,
        }
    }

    async fn write(&self, wanted: &Wanted) -> Result<(), Error> {
        self.check_is_ours(wanted).await?;
        self.apply(wanted, &PatchParams::apply(MANAGER).force()).await.map(drop)
    }

    async fn set_mark(&self, wanted: &Wanted, mark: Option<&str>) -> Result<(), Error> {
        self.check_is_ours(wanted).await?;
        let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        // The types cannot say the null that removes an annotation.
        let patch = Patch::Merge(json!({"metadata": {"annotations": {DISPUTED: mark}}}));
        self.api.patch(&wanted.name, &params, patch).await?;
        Ok(())
    }

    /// A dry run shows what would be there beside our own fields.
    async fn check_is_ours(&self, wanted: &Wanted) -> Result<(), Error> {
        let preview = self.apply(wanted, &PatchParams::apply(MANAGER).force().dry_run()).await?;
        let keys = preview.data.iter().flatten().count() + preview.binary_data.iter().flatten().count();
        if preview.owner_references().len() > 1 || keys > wanted.data.len() {
            return Err(Error::NotOurs);
        }
        Ok(())
    }

    async fn apply(&self, wanted: &Wanted, params: &PatchParams) -> Result<ConfigMap, Error> {
        let owner = OwnerReference {
            api_version: API_VERSION.to_owned(),
            kind: KIND.to_owned(),
            name: self.owner.clone(),
            uid: wanted.owner_uid.clone(),
            ..OwnerReference::default()
        };
        let metadata = ObjectMeta {
            name: Some(wanted.name.clone()),
            labels: Some([("app.kubernetes.io/managed-by".to_owned(), MANAGER.to_owned())].into()),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        };
        let object = ConfigMap { metadata, data: Some(wanted.data.clone()), ..ConfigMap::default() };
        Ok(self.api.patch(&wanted.name, params, Patch::Apply(json!(object))).await?.read()?)
    }
}

fn data(service: &ServiceSnapshot) -> Data {
    let entries = [
        ("hostname", service.frontend.address.to_string()),
        ("ready", service.ready.to_string()),
        ("reachable", answer_name(service.reachability).to_owned()),
        ("backends", service.backends.len().to_string()),
        ("backendsUp", service.backends_in(BackendState::Up).to_string()),
    ];
    entries.map(|(name, value)| (name.to_owned(), value)).into()
}

const MANAGER: &str = "onionbraid";
const DISPUTED: &str = "onionbraid/disputed";
