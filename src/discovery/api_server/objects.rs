//! Requests for objects of one kind, each with a deadline.
//!
//! Callers deal in k8s-openapi's types, and kube's client is given only [`Unread`]. So one object that does not parse
//! cannot fail a whole list, and the program has one copy of the client and the watcher, not one for each kind.

use std::borrow::Cow;
use std::marker::PhantomData;

use kube::api::{
    ApiResource, DeleteParams, GroupVersionKind, ListParams, ObjectMeta, Patch, PatchParams, PostParams,
};
use kube::core::DynamicResourceScope;
use kube::{Api, Client, Resource};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{ApiError, bounded};

/// In place of a namespace.
pub const EVERYWHERE: &str = "";

pub struct Objects<K> {
    pub(super) api: Api<Unread>,
    kind: PhantomData<fn() -> K>,
}

impl<K: k8s_openapi::Resource> Objects<K> {
    pub fn new(client: &Client, namespace: &str) -> Self {
        let kind = GroupVersionKind::gvk(K::GROUP, K::VERSION, K::KIND);
        let resource = ApiResource::from_gvk_with_plural(&kind, K::URL_PATH_SEGMENT);
        let api = match namespace {
            EVERYWHERE => Api::all_with(client.clone(), &resource),
            _ => Api::namespaced_with(client.clone(), namespace, &resource),
        };
        Self { api, kind: PhantomData }
    }

    pub async fn get(&self, name: &str) -> Result<Option<K>, ApiError>
    where
        K: DeserializeOwned,
    {
        Ok(bounded(self.api.get_opt(name)).await?.map(|object| object.read()).transpose()?)
    }

    /// For a Role that grants `list`, and not `get`.
    pub async fn find(&self, name: &str) -> Result<Option<Unread>, ApiError> {
        let params = ListParams::default().fields(&format!("metadata.name={name}"));
        Ok(bounded(self.api.list(&params)).await?.items.pop())
    }

    /// For a Role that grants only `patch`. The answer to a dry run of an empty patch is the object as it stands.
    pub async fn peek(&self, name: &str) -> Result<Option<K>, ApiError>
    where
        K: DeserializeOwned,
    {
        match self.patch(name, &PatchParams::default().dry_run(), Patch::Merge(json!({}))).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            answer => Ok(Some(answer?.read()?)),
        }
    }

    pub async fn create(&self, params: &PostParams, object: &K) -> Result<Unread, ApiError>
    where
        K: Serialize,
    {
        bounded(self.api.create(params, &Unread::new(json!(object)))).await
    }

    pub async fn replace(&self, name: &str, params: &PostParams, object: &K) -> Result<Unread, ApiError>
    where
        K: Serialize,
    {
        bounded(self.api.replace(name, params, &Unread::new(json!(object)))).await
    }

    pub async fn patch(
        &self,
        name: &str,
        params: &PatchParams,
        patch: Patch<Value>,
    ) -> Result<Unread, ApiError> {
        bounded(self.api.patch(name, params, &patch)).await
    }

    /// `part` is a subresource, such as `status`.
    pub async fn patch_part(
        &self,
        name: &str,
        part: &str,
        params: &PatchParams,
        patch: Patch<Value>,
    ) -> Result<Unread, ApiError> {
        bounded(self.api.patch_subresource(part, name, params, &patch)).await
    }

    pub async fn delete(&self, name: &str) -> Result<(), ApiError> {
        bounded(self.api.delete(name, &DeleteParams::background())).await.map(drop)
    }

    pub async fn delete_all(&self, labels: &str, params: &DeleteParams) -> Result<(), ApiError> {
        bounded(self.api.delete_collection(params, &ListParams::default().labels(labels))).await.map(drop)
    }
}

/// An object as the API server has sent it.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(from = "Sent", into = "Value")]
pub struct Unread {
    /// Only the name, the namespace and the version.
    metadata: ObjectMeta,
    pub json: Value,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:.200}")]
pub struct Unreadable(pub(super) String);

impl Unread {
    fn new(json: Value) -> Self {
        let [name, namespace, resource_version] = ["name", "namespace", "resourceVersion"]
            .map(|field| json["metadata"][field].as_str().map(str::to_owned));
        Self { metadata: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() }, json }
    }

    pub fn read<K: DeserializeOwned>(&self) -> Result<K, Unreadable> {
        K::deserialize(&self.json).map_err(|error| Unreadable(error.to_string()))
    }
}

/// Any writer of an object can put into `managedFields` a time or a depth that our parsers refuse, so it is skipped.
#[derive(Deserialize)]
struct Sent {
    metadata: SentMetadata,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
struct SentMetadata {
    #[serde(rename = "managedFields")]
    _skipped: Option<IgnoredAny>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl From<Sent> for Unread {
    fn from(Sent { metadata, mut rest }: Sent) -> Self {
        rest.insert("metadata".to_owned(), metadata.rest.into());
        Self::new(rest.into())
    }
}

impl From<Unread> for Value {
    fn from(object: Unread) -> Self {
        object.json
    }
}

impl Resource for Unread {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
