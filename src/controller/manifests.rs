//! The objects that are made for a Service, as they should be.

use std::net::SocketAddr;

use data_encoding::BASE64;
use serde_json::{Value, json};

use super::names::{ServiceId, short_hash};
use super::objects::{ADDRESS_ANNOTATION, JOIN_ENTRY, JOIN_PORT_NAME, PRIVATE_ANNOTATION};
use super::options::Options;
use super::ports::Target;
use super::record::Record;
use super::template::Template;
use super::world::Owner;
use crate::config::JOIN_PORT;
use crate::crypto::OnionAddress;

/// It changes with any change of the manifest, so that a field which we no longer set is noticed too.
const DIGEST_ANNOTATION: &str = "onionbraid/manifest";
/// The pod reads it as a file. In the pod's template, a change of it rolls the backends.
const TORRC_ANNOTATION: &str = "onionbraid/torrc";
const HTTP_PORT: u16 = 9038;
/// Above the time that a backend gives itself to leave.
const GRACE_SECONDS: u32 = 120;
/// A returning visitor's descriptor goes dead once all its backends are replaced, so a rollout takes its time.
const MIN_READY_SECONDS: u32 = 10;

/// A key's Secret has no owner and no labels, so that nothing deletes it along with other objects.
pub fn key_secret<'a>(id: &ServiceId, entries: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Value {
    secret(json!({"name": id.key_secret()}), entries)
}

/// Neither has a record.
pub fn record(id: &ServiceId, record: &Record) -> Value {
    let entries = record.entries();
    secret(json!({"name": id.record()}), entries.iter().map(|(name, text)| (*name, text.as_bytes())))
}

pub fn join_secret(id: &ServiceId, text: &str, owner: Option<&Owner>) -> Value {
    secret(metadata(id.join_secret(), id.labels(), owner), [(JOIN_ENTRY, text.as_bytes())])
}

fn secret<'a>(metadata: Value, entries: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Value {
    let data: Value = entries.into_iter().map(|(name, bytes)| (name, BASE64.encode(bytes))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
}

fn metadata(name: String, labels: Value, owner: Option<&Owner>) -> Value {
    let mut metadata = json!({"name": name, "labels": labels});
    if let Some(Owner { name, uid }) = owner {
        metadata["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid}]);
    }
    metadata
}

/// It has no `replicas`, and of the Service's settings only whether it is private, so that nothing else rolls the
/// backends. That does, since whoever has read a public descriptor can visit while its introduction points last.
pub fn deployment(
    id: &ServiceId,
    frontend: OnionAddress,
    target: &Target,
    is_private: bool,
    owner: Option<&Owner>,
    options: &Options,
) -> Value {
    let mut labels = id.labels();
    labels["app.kubernetes.io/name"] = json!("onionbraid-backend");
    let mut pod_metadata = json!({"labels": labels});
    for (key, value) in &options.template.labels {
        pod_metadata["labels"][key] = json!(value);
    }
    for (key, value) in &options.template.annotations {
        pod_metadata["annotations"][key] = json!(value);
    }
    if let Some(torrc) = &options.backend_torrc {
        pod_metadata["annotations"][TORRC_ANNOTATION] = json!(torrc);
    }
    if is_private {
        pod_metadata["annotations"][PRIVATE_ANNOTATION] = json!("true");
    }
    let mut deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(id.deployment(), labels, owner),
        "spec": {
            "selector": {"matchLabels": id.labels()},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "minReadySeconds": MIN_READY_SECONDS,
            "revisionHistoryLimit": 2,
            "template": {"metadata": pod_metadata, "spec": pod_spec(id, container(frontend, target, options), options)},
        },
    });
    let digest = short_hash(&deployment.to_string());
    deployment["metadata"]["annotations"] =
        json!({ADDRESS_ANNOTATION: frontend.to_string(), DIGEST_ANNOTATION: digest});
    deployment
}

fn pod_spec(id: &ServiceId, container: Value, options: &Options) -> Value {
    let template = &options.template;
    let mut security = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    for (key, value) in &template.pod_security_context {
        security[key] = value.clone();
    }
    let mut volumes = vec![
        json!({"name": "data", "emptyDir": {}}),
        json!({"name": "join", "secret": {"secretName": id.join_secret()}}),
    ];
    if options.backend_torrc.is_some() {
        let field =
            json!({"apiVersion": "v1", "fieldPath": format!("metadata.annotations['{TORRC_ANNOTATION}']")});
        volumes
            .push(json!({"name": "torrc", "downwardAPI": {"items": [{"path": "torrc", "fieldRef": field}]}}));
    }
    without_nulls(json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "securityContext": security,
        "containers": [container],
        "volumes": volumes,
        "topologySpreadConstraints": spread(id, template),
        "priorityClassName": template.priority_class_name,
        "affinity": template.affinity,
        "tolerations": template.tolerations,
        "nodeSelector": template.node_selector,
        "schedulerName": template.scheduler_name,
        "runtimeClassName": template.runtime_class_name,
        "imagePullSecrets": template.image_pull_secrets,
    }))
}

/// The template cannot know a Service's labels, so a constraint without a selector gets them.
fn spread(id: &ServiceId, template: &Template) -> Vec<Value> {
    let mut constraints = match &template.topology_spread_constraints {
        Some(constraints) => constraints.iter().cloned().map(Value::Object).collect(),
        None => vec![json!({
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway",
        })],
    };
    for constraint in constraints.iter_mut().filter(|constraint| constraint["labelSelector"].is_null()) {
        constraint["labelSelector"] = json!({"matchLabels": id.labels()});
    }
    constraints
}

fn container(frontend: OnionAddress, target: &Target, options: &Options) -> Value {
    let mut args = vec!["backend".to_owned(), format!("--frontend={frontend}")];
    for (number, &port) in &target.ports.0 {
        args.push(format!("--port={number}={}", SocketAddr::new(target.cluster_ip, port)));
    }
    args.extend([
        "--tor-data=/var/lib/onionbraid/tor-data".to_owned(),
        "--borrow-guards".to_owned(),
        format!("--join-listen=[::]:{JOIN_PORT}"),
        format!("--join-secret-file=/etc/onionbraid/join/{JOIN_ENTRY}"),
        format!("--listen=[::]:{HTTP_PORT}"),
    ]);
    let mut mounts = vec![
        json!({"name": "data", "mountPath": "/var/lib/onionbraid"}),
        json!({"name": "join", "mountPath": "/etc/onionbraid/join", "readOnly": true}),
    ];
    if options.backend_torrc.is_some() {
        args.push("--torrc=/etc/onionbraid/tor/torrc".to_owned());
        mounts.push(json!({"name": "torrc", "mountPath": "/etc/onionbraid/tor", "readOnly": true}));
    }
    let default_resources = json!({"requests": {"cpu": "10m", "memory": "64Mi"}});
    without_nulls(json!({
        "name": "backend",
        "image": options.backend_image,
        "imagePullPolicy": options.template.image_pull_policy,
        "args": args,
        "ports": [
            {"name": JOIN_PORT_NAME, "containerPort": JOIN_PORT, "protocol": "TCP"},
            {"name": "http", "containerPort": HTTP_PORT, "protocol": "TCP"},
        ],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "http"}, "periodSeconds": 2, "timeoutSeconds": 5},
        "livenessProbe": {
            "httpGet": {"path": "/healthz", "port": "http"},
            "periodSeconds": 10, "timeoutSeconds": 5, "failureThreshold": 6,
        },
        "resources": options.template.resources.as_ref().unwrap_or(&default_resources),
        "securityContext": {
            "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
    }))
}

fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// Whether `actual` has all that `manifest` sets. The API server adds defaults, and others may add fields, or named
/// items such as a container.
pub fn is_fulfilled(manifest: &Value, actual: &Value) -> bool {
    match (manifest, actual) {
        (Value::Object(fields), _) => fields.iter().all(|(key, value)| is_fulfilled(value, &actual[key])),
        (Value::Array(wanted), Value::Array(present))
            if wanted.iter().all(|item| item["name"].is_string()) =>
        {
            wanted.iter().all(|item| present.iter().any(|other| is_fulfilled(item, other)))
        }
        (Value::Array(wanted), Value::Array(present)) => {
            wanted.len() == present.len()
                && wanted.iter().zip(present).all(|(item, other)| is_fulfilled(item, other))
        }
        _ => manifest == actual,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::ports::PortMap;
    use crate::crypto::IdentityKey;

    /// The digest covers the whole manifest. Another pod template would roll every backend after an upgrade.
    #[test]
    fn the_deployment_stays_as_it_is() {
        let id = ServiceId { namespace: "shop".to_owned(), name: "web".to_owned() };
        let target = Target { cluster_ip: [10, 0, 0, 1].into(), ports: PortMap([(80, 8080)].into()) };
        let digest = |is_private, owner, options| {
            let frontend = IdentityKey::from_seed(&[1; 32]).address();
            let manifest = deployment(&id, frontend, &target, is_private, owner, options);
            manifest["metadata"]["annotations"][DIGEST_ANNOTATION].clone()
        };
        let plain = Options { backend_image: "onionbraid:1".to_owned(), ..Options::default() };
        let template = "
            labels: {team: web}
            annotations: {note: text}
            resources: {limits: {cpu: 0.5}}
            priorityClassName: high
            affinity: {addedLater: {}}
            tolerations: [{operator: Exists}]
            nodeSelector: {pool: tor}
            topologySpreadConstraints: [{maxSkew: 2}, {labelSelector: {matchLabels: {team: web}}}]
            schedulerName: custom
            runtimeClassName: gvisor
            imagePullSecrets: [{name: registry}]
            imagePullPolicy: Always
            podSecurityContext: {runAsUser: 7, seccompProfile: null, addedLater: true}";
        let full = Options {
            backend_image: "onionbraid:1".to_owned(),
            backend_torrc: Some("NumEntryGuards 2".to_owned()),
            template: Template::parse(template).unwrap(),
            ..Options::default()
        };
        let owner = Owner { name: "owner".to_owned(), uid: "1".to_owned() };
        assert_eq!(
            [digest(false, None, &plain), digest(true, Some(&owner), &full)],
            ["xokwc2jkm6pbur5g", "xsdcnorb6sfyzwel"]
        );
    }
}
