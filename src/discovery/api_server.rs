//! Reaches a Kubernetes API server, and says why a request to it has failed.

use std::error::Error;
use std::time::Duration;

use kube::{Client, Config};
use tokio::time::timeout;

pub async fn connect() -> Result<Client, String> {
    let unusable = |error: &dyn Error| {
        format!(
            "cannot find a Kubernetes cluster: {error}; run this in a pod with a service account token, or set \
             KUBECONFIG"
        )
    };
    let mut config = Config::infer().await.map_err(|error| unusable(&error))?;
    // Its retries last for minutes, and would hide the answer behind our own deadline.
    config.default_retry = false;
    Client::try_from(config).map_err(|error| unusable(&error))
}

/// Gives a request the deadline that kube does not.
pub async fn bounded<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    timeout(DEADLINE, request).await.map_err(|_| ApiError::Silent)?.map_err(ApiError::Failed)
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server does not answer")]
    Silent,
    #[error("{}", explain(.0))]
    Failed(kube::Error),
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Failed(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        }
    }
}

fn explain(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        let cure = match status.code {
            401 | 403 => "; if that lasts, check the pod's service account and its Role",
            _ => "",
        };
        return format!("the API server answers {} ({:.300}){cure}", status.code, status.message.trim());
    }
    let causes = std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
    format!("no connection to the API server ({})", causes.last().unwrap_or(error))
}

const DEADLINE: Duration = Duration::from_secs(10);
