//! Reaches a Kubernetes API server, and says why a request to it has failed.
//!
//! `objects` makes single requests. `watch` follows objects, and `collection` keeps what it tells.

mod collection;
mod fields;
mod objects;
mod watch;

use std::error::Error;
use std::time::Duration;

use kube::{Client, Config};
use tokio::time::timeout;

pub use collection::{Collection, Essence};
pub use fields::{has_ended, is_ready, pairs, required, time_of};
pub use objects::{EVERYWHERE, Objects, Unread, Unreadable};
pub use watch::{News, Watch};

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
    // kube would reopen a silent watch 5 s after its end was due, and tell nobody. This makes it fail before that.
    config.read_timeout = Some(WATCH + Duration::from_secs(4));
    config.reset_reader_on_write = true;
    Client::try_from(config).map_err(|error| unusable(&error))
}

/// Gives a request the deadline that kube does not.
async fn bounded<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    timeout(DEADLINE, request).await.map_err(|_| ApiError::Silent)?.map_err(ApiError::Failed)
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server does not answer")]
    Silent,
    #[error("{}", explain(.0))]
    Failed(kube::Error),
    #[error("cannot read the API server's answer: {0}")]
    Unreadable(#[from] Unreadable),
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Failed(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        }
    }

    /// Zero unless the server has asked for a pause.
    fn retry_after(&self) -> Duration {
        let Self::Failed(kube::Error::Api(status)) = self else { return Duration::ZERO };
        Duration::from_secs(status.details.as_ref().map_or(0, |details| details.retry_after_seconds.into()))
            .min(LONGEST_PAUSE)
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
/// The server ends each watch after this time.
const WATCH: Duration = Duration::from_secs(30);
/// However long a pause the server asks for.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_answer_causes_a_pause_of_over_a_minute() {
        let status =
            serde_json::from_str(r#"{"code": 429, "details": {"retryAfterSeconds": 86400}}"#).unwrap();
        assert_eq!(ApiError::Failed(kube::Error::Api(status)).retry_after(), Duration::from_secs(60));
    }
}
