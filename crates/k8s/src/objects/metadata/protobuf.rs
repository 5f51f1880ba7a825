//! What every kind has in protobuf, with the tags of apimachinery's `generated.proto`.
//!
//! Text is taken as bytes, since the API server passes on invalid UTF-8 that a client sent it in
//! protobuf. It also writes empty text where JSON leaves a field out.

use bytes::Bytes;
use policy::Name;
use prost::Message;

use super::Annotations;

#[derive(Message)]
pub(crate) struct Metadata {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    namespace: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    uid: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    resource_version: Bytes,
    #[prost(message, optional, tag = "9")]
    deletion_timestamp: Option<Time>,
    #[prost(message, repeated, tag = "11")]
    labels: Vec<Entry>,
    #[prost(message, repeated, tag = "12")]
    annotations: Vec<Entry>,
    #[prost(message, repeated, tag = "13")]
    owner_references: Vec<Owner>,
}

#[derive(Message)]
struct Owner {
    #[prost(bytes = "bytes", tag = "1")]
    kind: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    name: Bytes,
    #[prost(bool, optional, tag = "6")]
    controller: Option<bool>,
}

#[derive(Message)]
struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

/// A time that is not set has no field.
#[derive(Message)]
pub(crate) struct Time {
    #[prost(int64, optional, tag = "1")]
    pub seconds: Option<i64>,
}

pub(crate) fn text<T: for<'a> From<&'a str>>(bytes: &[u8]) -> T {
    T::from(&String::from_utf8_lossy(bytes))
}

pub(crate) fn given<T: for<'a> From<&'a str>>(bytes: &[u8]) -> Option<T> {
    (!bytes.is_empty()).then(|| text(bytes))
}

impl From<Metadata> for super::Metadata {
    fn from(wire: Metadata) -> Self {
        let annotation = |key: &str| Some(&wire.annotations.iter().rfind(|entry| entry.key == key)?.value);
        let annotations = Annotations {
            provided_node_ip: None,
            audit: None,
            mirror_of: annotation("kubernetes.io/config.mirror").map(|value| text::<Name>(value)),
        };
        let owner = |owner: &Owner| super::Owner {
            kind: given(&owner.kind),
            name: given(&owner.name),
            controller: owner.controller,
        };
        Self {
            name: given(&wire.name),
            owner_references: Some(wire.owner_references.iter().map(owner).collect()),
            namespace: given(&wire.namespace),
            uid: given(&wire.uid),
            resource_version: given(&wire.resource_version),
            labels: Some(wire.labels.iter().map(|entry| (text(&entry.key), text(&entry.value))).collect()),
            annotations: Some(annotations),
            deletion_timestamp: wire
                .deletion_timestamp
                .and_then(|time| time.seconds)
                .map(|_| serde::de::IgnoredAny),
        }
    }
}
