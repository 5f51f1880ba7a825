//! Replays responses that are given as bytes, for the tests and the fuzzer.

use futures::FutureExt;
use policy::{Event, MemoryLimit};
use serde_json::Value;

use super::{
    protobuf,
    store::{Change, Store},
};
use crate::{
    RequestError,
    error::ProtobufError,
    objects::{Namespace, NetworkPolicy, Pod, decode_pod},
};

/// Each method returns the events that a watch would pass on.
#[derive(Default)]
pub struct Replay {
    pods: Store<Pod>,
    policies: Store<NetworkPolicy>,
    namespaces: Store<Namespace>,
}

impl Replay {
    pub fn new(memory_limit: MemoryLimit) -> Self {
        Self { policies: Store::new(memory_limit), ..Self::default() }
    }

    /// Takes the text of a NetworkPolicy.
    pub fn policy(&mut self, json: &str) -> Result<Vec<Event>, RequestError> {
        Ok(self.policies.apply(Change::Applied(serde_json::from_str(json)?)))
    }

    /// Takes a complete list of Pods, in protobuf.
    pub fn list(&mut self, mut bytes: &[u8]) -> Result<Vec<Event>, RequestError> {
        let mut list = self.pods.empty_list();
        finish(protobuf::page(&mut bytes, decode_pod, |pod| self.pods.add_to(&mut list, pod)))?;
        Ok(self.pods.replace(list))
    }

    /// Takes a watch of Pods, in protobuf.
    pub fn watch(&mut self, mut bytes: &[u8]) -> Result<Vec<Event>, RequestError> {
        let mut events = Vec::new();
        while !bytes.is_empty() {
            events.extend(self.pods.apply(finish(protobuf::event(&mut bytes, decode_pod))?));
        }
        Ok(events)
    }

    /// Takes a Namespace or a NetworkPolicy.
    pub fn json(&mut self, object: Value) -> Result<Vec<Event>, RequestError> {
        Ok(if object["kind"] == "Namespace" {
            self.namespaces.apply(Change::Applied(serde_json::from_value(object)?))
        } else {
            self.policies.apply(Change::Applied(serde_json::from_value(object)?))
        })
    }
}

/// Bytes in memory are never waited for.
fn finish<T>(reading: impl Future<Output = Result<T, RequestError>>) -> Result<T, RequestError> {
    tokio::task::unconstrained(reading)
        .now_or_never()
        .unwrap_or(Err(ProtobufError::Invalid("it waited").into()))
}
