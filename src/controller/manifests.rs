//! The objects that are made for a Service, as they should be.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::core::v1::{
    Capabilities, Container, ContainerPort, DownwardAPIVolumeFile, DownwardAPIVolumeSource,
    EmptyDirVolumeSource, HTTPGetAction, ObjectFieldSelector, PodSecurityContext, PodSpec, PodTemplateSpec,
    Probe, ResourceRequirements, SeccompProfile, Secret, SecretVolumeSource, SecurityContext,
    TopologySpreadConstraint, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::names::{ServiceId, short_hash};
use super::objects::{ADDRESS_ANNOTATION, JOIN_ENTRY, JOIN_PORT_NAME, PRIVATE_ANNOTATION, Record};
use super::owner::Owner;
use super::ports::Target;
use super::start::Options;
use crate::config::JOIN_PORT;
use crate::crypto::OnionAddress;

/// It changes with any change of the manifest, so that a field which we no longer set is noticed too.
const DIGEST_ANNOTATION: &str = "onionbraid/manifest";
/// The pod reads it as a file. In the pod's template, a change of it rolls the backends.
const TORRC_ANNOTATION: &str = "onionbraid/torrc";
const HTTP_PORT: u16 = 9038;
/// Above the time that a backend gives itself to leave.
const GRACE_SECONDS: i64 = 120;
/// A returning visitor's descriptor goes dead once all its backends are replaced, so a rollout takes its time.
const MIN_READY_SECONDS: i32 = 10;

/// A key's Secret has no owner and no labels, so that nothing deletes it along with other objects.
pub fn key_secret<'a>(id: &ServiceId, entries: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Secret {
    secret(named(id.key_secret()), entries)
}

/// Neither has a record.
pub fn record(id: &ServiceId, record: &Record) -> Secret {
    secret(named(id.record()), record.entries().iter().map(|(name, text)| (*name, text.as_bytes())))
}

pub fn join_secret(id: &ServiceId, text: &str, owner: Option<&Owner>) -> Secret {
    secret(owned(id.join_secret(), id.labels(), owner), [(JOIN_ENTRY, text.as_bytes())])
}

fn secret<'a>(metadata: ObjectMeta, entries: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Secret {
    let data =
        entries.into_iter().map(|(name, bytes)| (name.to_owned(), ByteString(bytes.to_vec()))).collect();
    Secret { metadata, data: Some(data), ..Default::default() }
}

fn named(name: String) -> ObjectMeta {
    ObjectMeta { name: Some(name), ..Default::default() }
}

fn owned(name: String, labels: BTreeMap<String, String>, owner: Option<&Owner>) -> ObjectMeta {
    let reference = |Owner { name, uid }| OwnerReference {
        api_version: "v1".into(),
        kind: "ConfigMap".into(),
        name,
        uid,
        ..Default::default()
    };
    let owner_references = owner.map(|owner| vec![reference(owner.clone())]);
    ObjectMeta { labels: Some(labels), owner_references, ..named(name) }
}

/// It has no `replicas`, and of the Service's settings only whether it is private, so that nothing else rolls the
/// backends. That does, since whoever has read a public descriptor can visit while its introduction points last.
///
/// The result is JSON, since parts of the administrator's template are.
pub fn deployment(
    id: &ServiceId,
    frontend: OnionAddress,
    target: &Target,
    is_private: bool,
    owner: Option<&Owner>,
    options: &Options,
) -> Value {
    let template = &options.template;
    let mut labels = id.labels();
    labels.insert("app.kubernetes.io/name".into(), "onionbraid-backend".into());
    let mut annotations = template.annotations.clone();
    annotations.extend(options.backend_torrc.clone().map(|torrc| (TORRC_ANNOTATION.into(), torrc)));
    annotations.extend(is_private.then(|| (PRIVATE_ANNOTATION.into(), "true".into())));
    let pod_metadata = ObjectMeta {
        labels: Some(labels.clone().into_iter().chain(template.labels.clone()).collect()),
        annotations: (!annotations.is_empty()).then_some(annotations),
        ..Default::default()
    };
    let spec = DeploymentSpec {
        selector: selector(id),
        strategy: Some(DeploymentStrategy {
            type_: Some("RollingUpdate".into()),
            rolling_update: Some(RollingUpdateDeployment {
                max_surge: Some(IntOrString::Int(1)),
                max_unavailable: Some(IntOrString::Int(0)),
            }),
        }),
        min_ready_seconds: Some(MIN_READY_SECONDS),
        revision_history_limit: Some(2),
        template: PodTemplateSpec {
            metadata: Some(pod_metadata),
            spec: Some(pod_spec(id, container(frontend, target, options), options)),
        },
        ..Default::default()
    };
    let metadata = owned(id.deployment(), labels, owner);
    let mut deployment = json!(Deployment { metadata, spec: Some(spec), status: None });
    template.lay_over(&mut deployment["spec"]["template"]["spec"], &selector(id));
    let digest = short_hash(&deployment.to_string());
    deployment["metadata"]["annotations"] =
        json!({ADDRESS_ANNOTATION: frontend.to_string(), DIGEST_ANNOTATION: digest});
    deployment
}

fn selector(id: &ServiceId) -> LabelSelector {
    LabelSelector { match_labels: Some(id.labels()), match_expressions: None }
}

fn pod_spec(id: &ServiceId, container: Container, options: &Options) -> PodSpec {
    let template = &options.template;
    PodSpec {
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(GRACE_SECONDS),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
            ..Default::default()
        }),
        containers: vec![container],
        volumes: Some(volumes(id, options)),
        topology_spread_constraints: Some(vec![TopologySpreadConstraint {
            max_skew: 1,
            topology_key: "kubernetes.io/hostname".into(),
            when_unsatisfiable: "ScheduleAnyway".into(),
            label_selector: Some(selector(id)),
            ..Default::default()
        }]),
        priority_class_name: template.priority_class_name.clone(),
        node_selector: template.node_selector.clone(),
        scheduler_name: template.scheduler_name.clone(),
        runtime_class_name: template.runtime_class_name.clone(),
        ..Default::default()
    }
}

fn volumes(id: &ServiceId, options: &Options) -> Vec<Volume> {
    let volume = |name: &str| Volume { name: name.into(), ..Default::default() };
    let join = SecretVolumeSource { secret_name: Some(id.join_secret()), ..Default::default() };
    let mut volumes = vec![
        Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..volume("data") },
        Volume { secret: Some(join), ..volume("join") },
    ];
    if options.backend_torrc.is_some() {
        let field_path = format!("metadata.annotations['{TORRC_ANNOTATION}']");
        let field_ref = Some(ObjectFieldSelector { api_version: Some("v1".into()), field_path });
        let file = DownwardAPIVolumeFile { path: "torrc".into(), field_ref, ..Default::default() };
        let source = DownwardAPIVolumeSource { items: Some(vec![file]), default_mode: None };
        volumes.push(Volume { downward_api: Some(source), ..volume("torrc") });
    }
    volumes
}

fn container(frontend: OnionAddress, target: &Target, options: &Options) -> Container {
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
    let mount = |name: &str, path: &str, read_only| VolumeMount {
        name: name.into(),
        mount_path: path.into(),
        read_only,
        ..Default::default()
    };
    let mut mounts =
        vec![mount("data", "/var/lib/onionbraid", None), mount("join", "/etc/onionbraid/join", Some(true))];
    if options.backend_torrc.is_some() {
        args.push("--torrc=/etc/onionbraid/tor/torrc".to_owned());
        mounts.push(mount("torrc", "/etc/onionbraid/tor", Some(true)));
    }
    let requests = [("cpu", "10m"), ("memory", "64Mi")].map(|(name, it)| (name.into(), Quantity(it.into())));
    Container {
        name: "backend".into(),
        image: Some(options.backend_image.clone()),
        image_pull_policy: options.template.image_pull_policy.clone(),
        args: Some(args),
        ports: Some(vec![port(JOIN_PORT_NAME, JOIN_PORT), port("http", HTTP_PORT)]),
        readiness_probe: Some(probe("/readyz", 2)),
        liveness_probe: Some(Probe { failure_threshold: Some(6), ..probe("/healthz", 10) }),
        resources: Some(ResourceRequirements { requests: Some(requests.into()), ..Default::default() }),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
            ..Default::default()
        }),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        volume_mounts: Some(mounts),
        ..Default::default()
    }
}

fn port(name: &str, number: u16) -> ContainerPort {
    let protocol = Some("TCP".into());
    ContainerPort { name: Some(name.into()), container_port: number.into(), protocol, ..Default::default() }
}

fn probe(path: &str, period_seconds: i32) -> Probe {
    let port = IntOrString::String("http".into());
    Probe {
        http_get: Some(HTTPGetAction { path: Some(path.into()), port, ..Default::default() }),
        period_seconds: Some(period_seconds),
        timeout_seconds: Some(5),
        ..Default::default()
    }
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
    use crate::controller::template::Template;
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
