//! Fields that several readers and writers of objects share.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use super::objects::Unreadable;
use crate::time::UnixTime;

/// For a field that the API server always fills in.
pub fn required<T>(field: Option<T>, name: &str) -> Result<T, Unreadable> {
    field.ok_or_else(|| Unreadable(format!("it has no {name}")))
}

/// Of labels or annotations.
pub fn pairs(mapping: &BTreeMap<String, String>) -> impl Iterator<Item = (&str, &str)> {
    mapping.iter().map(|(name, value)| (name.as_str(), value.as_str()))
}

/// A pod without a status has yet to start.
pub fn has_ended(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")))
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub fn time_of(time: UnixTime) -> Time {
    let stamp = i64::try_from(time.0).ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
    Time(stamp.unwrap_or(Timestamp::MAX))
}
