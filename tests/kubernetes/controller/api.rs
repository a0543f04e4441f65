//! The API server as its administrator sees it. These scenarios poll too much to start kubectl each time.

use hyper::Request;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use crate::support::cluster::Cluster;

pub struct Api {
    client: Client,
    runtime: Runtime,
}

impl Api {
    pub fn new(cluster: &Cluster) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(cluster.kubeconfig()).unwrap();
            let mut config =
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
            config.proxy_url = None;
            Client::try_from(config).unwrap()
        });
        Self { client, runtime }
    }

    /// Null if it is not there.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        match self.send("GET", path, "application/json", &Value::Null) {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            answer => answer.unwrap(),
        }
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> Value {
        self.send("POST", path, "application/json", object).unwrap()
    }

    /// A merge patch, in which null removes a field.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        self.send("PATCH", path, "application/merge-patch+json", patch).unwrap()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.send("DELETE", path, "application/json", &Value::Null).unwrap();
    }

    fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> kube::Result<Value> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(path).header("content-type", content_type);
        self.runtime.block_on(self.client.request(request.body(body).unwrap()))
    }
}
