//! Follows answers that are given as bytes, for the tests and the fuzzer.

use futures::FutureExt;
use policy::Event;
use serde_json::Value;

use super::{
    RequestError,
    answer::News,
    ledger::{Ledger, List},
    protobuf,
};
use crate::objects::{Namespace, NetworkPolicy, Object, Pod, WireError};

/// Each method returns the events that a watch would pass on.
#[derive(Default)]
pub struct Follower {
    pods: Ledger<Pod>,
    policies: Ledger<NetworkPolicy>,
    namespaces: Ledger<Namespace>,
}

impl Follower {
    /// Takes a complete list of Pods, in protobuf.
    pub fn list(&mut self, mut bytes: &[u8]) -> Result<Vec<Event>, RequestError> {
        let mut list = List::default();
        finish(protobuf::page(&mut bytes, decode, |pod| self.pods.add_to(&mut list, pod)))?;
        Ok(self.pods.replace(list))
    }

    /// Takes a watch of Pods, in protobuf.
    pub fn watch(&mut self, mut bytes: &[u8]) -> Result<Vec<Event>, RequestError> {
        let mut events = Vec::new();
        while !bytes.is_empty() {
            events.extend(self.pods.take(finish(protobuf::event(&mut bytes, decode))?));
        }
        Ok(events)
    }

    /// Takes a Namespace or a NetworkPolicy.
    pub fn json(&mut self, object: Value) -> Result<Option<Event>, RequestError> {
        Ok(if object["kind"] == "Namespace" {
            self.namespaces.take(News::Present(serde_json::from_value(object)?))
        } else {
            self.policies.take(News::Present(serde_json::from_value(object)?))
        })
    }
}

fn decode(bytes: bytes::Bytes) -> Result<Pod, WireError> {
    Pod::PROTOBUF.ok_or(WireError::Invalid("Pods have no decoder"))?(bytes)
}

/// Bytes in memory are never waited for.
fn finish<T>(reading: impl Future<Output = Result<T, RequestError>>) -> Result<T, RequestError> {
    tokio::task::unconstrained(reading).now_or_never().unwrap_or(Err(WireError::Invalid("it waited").into()))
}
