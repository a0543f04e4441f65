//! What the two sides say, as JSON. A field that is not known is ignored, so a later version may add some.

use std::sync::Arc;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::config::{Ailment, ConfirmedUpload, Frontends, JoinState, Joined, Standing, clean_name};
use crate::crypto::{BlindedId, OnionAddress, RelayId};
use crate::encoding;
use crate::guards::Guards;

pub(super) const VERSION: u32 = 1;

/// Both messages of the handshake have this field, in every version.
#[derive(Deserialize)]
pub(super) struct Version {
    pub version: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Versioned<T> {
    pub version: u32,
    #[serde(flatten)]
    pub message: T,
}

/// The balancer's part of the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    #[serde(serialize_with = "write_address", deserialize_with = "read_address")]
    pub frontend: OnionAddress,
    /// A random number, by which the backend knows this balancer again after a lost connection.
    pub balancer: u64,
    /// Only then may messages be [`WithGuards`] that have any.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_guards: bool,
}

/// The backend's part of the handshake.
#[derive(Serialize, Deserialize)]
pub(super) struct Welcome {
    /// `None` refuses the balancer's version or frontend.
    pub backend: Option<Identity>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Identity {
    #[serde(serialize_with = "write_address", deserialize_with = "read_address")]
    pub address: OnionAddress,
    #[serde(serialize_with = "write_name", deserialize_with = "read_name")]
    pub name: Arc<str>,
}

/// What the backend says from then on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Announcement {
    #[serde(flatten)]
    pub state: State,
    #[serde(serialize_with = "write_uploads", deserialize_with = "read_uploads")]
    pub uploads: Vec<ConfirmedUpload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frontends: Option<Frontends>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum State {
    Starting,
    Ready,
    Unwell(Ailment),
    Leaving,
}

/// What the balancer says from then on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub standing: Standing,
    /// Of its service. It is `None` until the balancer knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private: Option<bool>,
}

/// A message of either side. A backend adds its guards until a balancer has them, and they are empty if its tor has yet
/// to start. For as long as it does, the balancer adds those that it keeps for that backend.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct WithGuards<T> {
    #[serde(flatten)]
    pub message: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guards: Option<Guards>,
}

impl From<Announcement> for Joined {
    fn from(Announcement { state, uploads, frontends }: Announcement) -> Self {
        let state = match state {
            State::Starting => JoinState::Starting,
            State::Ready => JoinState::Ready,
            State::Unwell(ailment) => JoinState::Unwell(ailment),
            State::Leaving => JoinState::Leaving,
        };
        Self { state, uploads, frontends }
    }
}

/// A [`ConfirmedUpload`], with its keys written as in tor's events.
#[derive(Serialize, Deserialize)]
struct Upload {
    id: u64,
    blinded: String,
    hsdirs: Vec<String>,
}

fn write_uploads<S: Serializer>(uploads: &[ConfirmedUpload], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(uploads.iter().map(|upload| Upload {
        id: upload.id,
        blinded: encoding::unpadded(&upload.blinded.0),
        hsdirs: upload.hsdirs.iter().map(RelayId::to_string).collect(),
    }))
}

fn read_uploads<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ConfirmedUpload>, D::Error> {
    let read = |upload: Upload| {
        let blinded = BlindedId(encoding::decode_array(upload.blinded.as_bytes())?);
        let hsdirs: Option<_> = upload.hsdirs.iter().map(|hex| RelayId::from_hex(hex.as_bytes())).collect();
        Some(ConfirmedUpload { id: upload.id, blinded, hsdirs: hsdirs? })
    };
    let uploads: Option<_> = Vec::<Upload>::deserialize(deserializer)?.into_iter().map(read).collect();
    uploads.ok_or_else(|| D::Error::custom("a key is malformed"))
}

fn write_address<S: Serializer>(address: &OnionAddress, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(address)
}

fn read_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<OnionAddress, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
}

fn write_name<S: Serializer>(name: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&clean_name(name))
}

fn read_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<str>, D::Error> {
    Ok(clean_name(&String::deserialize(deserializer)?))
}
