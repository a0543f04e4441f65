//! Guards as tor writes them, and pods to hold them on an API server that has no kubelet.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use data_encoding::BASE64;
use serde_json::json;

use super::cluster::Tenant;

/// The `Guard` lines of a full sample, with relays that no other call gives.
pub fn new_sample() -> String {
    let line = |index| {
        let id = data_encoding::HEXUPPER.encode(&rand::random::<[u8; 20]>());
        format!(
            "Guard in=default rsa_id={id} sampled_on=2026-07-01T12:00:00 sampled_idx={index} sampled_by=0.4.9.11 \
             listed=1\n"
        )
    };
    (0..60).map(line).collect()
}

/// The relays of the `Guard` lines in `text`, in their order.
pub fn relays_in(text: &str) -> Vec<String> {
    let lines = text.lines().filter_map(|line| line.strip_prefix("Guard in=default rsa_id="));
    lines.map(|rest| rest[..40].to_owned()).collect()
}

impl Tenant<'_> {
    /// Makes a pod that is ready at `ip`. It has a node, so that it lingers when it is deleted.
    pub fn run_pod(&self, name: &str, ip: Ipv4Addr) {
        if self.get("serviceaccount/default").is_null() {
            self.kubectl(&["create", "serviceaccount", "default"]);
        }
        let restricted = json!({
            "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        });
        self.create(&json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
            "spec": {"nodeName": "node", "containers": [{"name": "main", "image": "none", "securityContext": restricted}]},
        }));
        let status =
            json!({"phase": "Running", "podIP": ip, "conditions": [{"type": "Ready", "status": "True"}]});
        let patch = json!({"status": status}).to_string();
        self.kubectl(&["patch", "pod", name, "--subresource=status", "--type=merge", "-p", &patch]);
    }

    pub fn remove_pod(&self, name: &str) {
        self.kubectl(&["delete", "pod", name, "--force", "--grace-period=0"]);
    }

    /// The entries of a Secret, as text.
    pub fn places(&self, secret: &str) -> BTreeMap<String, String> {
        let secret = self.get(&format!("secret/{secret}"));
        let decode = |encoded: &str| String::from_utf8(BASE64.decode(encoded.as_bytes()).unwrap()).unwrap();
        let entries = secret["data"].as_object().into_iter().flatten();
        entries.map(|(name, encoded)| (name.clone(), decode(encoded.as_str().unwrap()))).collect()
    }
}
