//! Keeps the ConfigMap of `--status-configmap`.

use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::balancer::{BackendState, ServiceSnapshot};
use crate::discovery::kubernetes::{API_VERSION, KIND, Present, Subject, bounded};
use crate::report::conditions::Report;
use crate::report::reachability::answer_name;

pub(super) struct StatusMap {
    api: Api<DynamicObject>,
    owner: String,
    written: Option<Value>,
}

impl StatusMap {
    pub fn new(Subject { client, name, namespace, .. }: &Subject) -> Self {
        let resource = ApiResource::erase::<k8s_openapi::api::core::v1::ConfigMap>(&());
        Self {
            api: Api::namespaced_with(client.clone(), namespace, &resource),
            owner: name.clone(),
            written: None,
        }
    }

    pub async fn keep(&mut self, present: &Present, report: &Report) -> Result<(), String> {
        let (Some(name), Some(service)) = (&present.status_config_map, report.service(present.frontend))
        else {
            return Ok(());
        };
        // A new pod, or a new key, has nothing to say before its first confirmation.
        if service.last_confirmed.is_none() || (self.written.is_none() && !service.ready) {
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
        if self.written.as_ref() == Some(&wanted) {
            return Ok(());
        }
        let cannot = |why: String| format!("cannot keep the ConfigMap {name}: {why}");
        let params = PatchParams::apply(MANAGER).force();
        let patch = Patch::Apply(&wanted);
        // A dry run shows what else is there, and needs no right to read.
        let preview = bounded(self.api.patch(name, &params.clone().dry_run(), &patch)).await;
        let preview = preview.map_err(|error| cannot(error.to_string()))?;
        let keys = |data: &Value| data.as_object().map_or(0, serde_json::Map::len);
        let has_other_owner = preview.owner_references().len() > 1;
        let has_other_keys =
            keys(&preview.data["data"]) + keys(&preview.data["binaryData"]) > keys(&wanted["data"]);
        if has_other_owner || has_other_keys {
            return Err(cannot("it belongs to something else; choose another name".to_owned()));
        }
        bounded(self.api.patch(name, &params, &patch)).await.map_err(|error| cannot(error.to_string()))?;
        self.written = Some(wanted);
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
