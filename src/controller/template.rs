//! The administrator's settings for the backends' pods.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, LocalObjectReference, PodSecurityContext, ResourceRequirements, Toleration,
    TopologySpreadConstraint,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::names::MANAGED_BY;

/// Each has the form of the pod's or the container's field of that name. Those with fields of their own stay JSON,
/// since k8s-openapi would silently drop a field that is misspelt, or that Kubernetes has added since.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Template {
    pub(super) labels: BTreeMap<String, String>,
    pub(super) annotations: BTreeMap<String, String>,
    resources: Option<Value>,
    pub(super) priority_class_name: Option<String>,
    affinity: Option<Value>,
    tolerations: Option<Value>,
    pub(super) node_selector: Option<BTreeMap<String, String>>,
    topology_spread_constraints: Option<Vec<Map<String, Value>>>,
    pub(super) scheduler_name: Option<String>,
    pub(super) runtime_class_name: Option<String>,
    image_pull_secrets: Option<Value>,
    pub(super) image_pull_policy: Option<String>,
    pod_security_context: Map<String, Value>,
}

impl Template {
    /// Reads YAML or JSON. An empty value counts as none, as in Helm's values.
    pub fn parse(text: &str) -> Result<Self, String> {
        let fields: Option<Map<String, Value>> =
            serde_saphyr::from_str(text).map_err(|error| error.to_string())?;
        let mut fields = fields.unwrap_or_default();
        fields.retain(|_, value| ![json!(null), json!(""), json!([]), json!({})].contains(value));
        for (name, value) in &fields {
            Self::deserialize(json!({name: value})).map_err(|why| format!("`{name}`: {why}"))?;
            check_form(name, value).map_err(|why| format!("`{name}`: {why}"))?;
        }
        let template = Self::deserialize(Value::Object(fields)).map_err(|error| error.to_string())?;
        match template.labels.keys().chain(template.annotations.keys()).find(|key| is_reserved(key)) {
            Some(key) => Err(format!("the controller sets `{key}` itself; remove it")),
            None => Ok(template),
        }
    }

    /// Puts the settings that are JSON into a pod's spec. The template cannot know a Service's labels, so a spread
    /// constraint without a selector gets `selector`.
    pub(super) fn lay_over(&self, pod: &mut Value, selector: &LabelSelector) {
        for (name, value) in [
            ("affinity", &self.affinity),
            ("tolerations", &self.tolerations),
            ("imagePullSecrets", &self.image_pull_secrets),
        ] {
            if let Some(value) = value {
                pod[name] = value.clone();
            }
        }
        if let Some(resources) = &self.resources {
            pod["containers"][0]["resources"] = resources.clone();
        }
        for (name, value) in &self.pod_security_context {
            pod["securityContext"][name] = value.clone();
        }
        if let Some(constraints) = &self.topology_spread_constraints {
            let mut constraints: Vec<_> = constraints.iter().cloned().map(Value::Object).collect();
            for constraint in constraints.iter_mut().filter(|it| it["labelSelector"].is_null()) {
                constraint["labelSelector"] = json!(selector);
            }
            pod["topologySpreadConstraints"] = constraints.into();
        }
    }
}

fn is_reserved(key: &str) -> bool {
    key.starts_with("onionbraid/") || key == MANAGED_BY || key == "app.kubernetes.io/name"
}

/// Finds at the start what the API server would refuse for every Service later. A field that Kubernetes has added
/// since passes, and is the API server's to judge.
fn check_form(name: &str, value: &Value) -> Result<(), String> {
    match name {
        "resources" => has_form::<ResourceRequirements>(value),
        "affinity" => has_form::<Affinity>(value),
        "tolerations" => has_form::<Vec<Toleration>>(value),
        "topologySpreadConstraints" => has_form::<Vec<TopologySpreadConstraint>>(value),
        "imagePullSecrets" => has_form::<Vec<LocalObjectReference>>(value),
        "podSecurityContext" => has_form::<PodSecurityContext>(value),
        _ => Ok(()),
    }
}

fn has_form<T: DeserializeOwned>(value: &Value) -> Result<(), String> {
    T::deserialize(value).map(drop).map_err(|error| error.to_string())
}
