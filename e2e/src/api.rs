//! An administrator's client, which also does what kubelet and the controllers would.

use std::collections::BTreeMap;

use fixtures::{Manifest, random::World};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use netns::Netns;
use policy::Cluster;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

pub(crate) const GROUP: &str = "policy.networking.k8s.io";
const NEWEST: &str = "policy.networking.k8s.io/v1beta1";

/// Each kind with its API and its plural, those that depend on others first.
const KINDS: [(&str, &str, &str); 8] = [
    ("ConfigMap", "/api/v1", "configmaps"),
    ("ClusterNetworkPolicy", "/apis/policy.networking.k8s.io/v1beta1", "clusternetworkpolicies"),
    ("NetworkPolicy", "/apis/networking.k8s.io/v1", "networkpolicies"),
    ("Pod", "/api/v1", "pods"),
    ("EndpointSlice", "/apis/discovery.k8s.io/v1", "endpointslices"),
    ("Service", "/api/v1", "services"),
    ("Node", "/api/v1", "nodes"),
    ("Namespace", "/api/v1", "namespaces"),
];

pub struct Api {
    netns: Option<Netns>,
    runtime: Runtime,
    client: Client,
    pub(crate) applied: BTreeMap<[String; 3], Value>,
    pub(crate) crd: Option<Value>,
}

impl Api {
    /// With `retries`, a busy server is asked again for minutes.
    pub fn new(netns: &Netns, kubeconfig: &str, retries: bool) -> Self {
        Self { netns: Some(netns.clone()), ..Self::in_current_netns(kubeconfig, retries) }
    }

    pub fn in_current_netns(kubeconfig: &str, retries: bool) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let client = runtime.block_on(async {
            let kubeconfig = Kubeconfig::from_yaml(kubeconfig).unwrap();
            let mut config =
                Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
            config.default_retry = retries;
            Client::try_from(config).unwrap()
        });
        Self { netns: None, runtime, client, applied: BTreeMap::new(), crd: None }
    }

    fn block_on<T: Send>(&self, future: impl Future<Output = T> + Send) -> T {
        match &self.netns {
            Some(netns) => netns.enter(|| Ok(self.runtime.block_on(future))).unwrap(),
            None => self.runtime.block_on(future),
        }
    }

    /// A PATCH is a JSON patch if its body is a list, and otherwise a merge patch.
    pub fn try_request(&self, method: &str, path: &str, body: &Value) -> Result<String, kube::Error> {
        let content_type = match method {
            "PATCH" if body.is_array() => "application/json-patch+json",
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        // The tests' objects are of the newest version, and `E2E_CRD` may have another.
        let served = self.crd.as_ref().map(|crd| format!("{GROUP}/{}", served_version(crd)));
        let as_served =
            |text: &str| served.as_ref().map_or_else(|| text.into(), |served| text.replace(NEWEST, served));
        let body = if body.is_null() { Vec::new() } else { as_served(&body.to_string()).into_bytes() };
        let request = http::Request::builder()
            .method(method)
            .uri(as_served(path))
            .header("content-type", content_type)
            .body(body)
            .unwrap();
        self.block_on(self.client.request_text(request))
    }

    /// The answer to a GET, in protobuf.
    pub fn protobuf(&self, path: &str) -> Vec<u8> {
        let request = http::Request::get(path).header("accept", "application/vnd.kubernetes.protobuf");
        let get = async {
            let answer = self.client.send(request.body(Vec::new().into()).unwrap()).await.unwrap();
            answer.into_body().collect_bytes().await.unwrap().into()
        };
        self.block_on(get)
    }

    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Value {
        let answer = self
            .try_request(method, path, body)
            .unwrap_or_else(|error| panic!("{method} {path}: {error}\n{body}"));
        serde_json::from_str(&answer).unwrap()
    }

    /// The URL path of an object.
    pub fn path(object: &Value) -> String {
        format!("{}/{}", collection(object), object.key()[2])
    }

    /// Creates an object, or makes it equal to this. A pod whose spec changes is made anew.
    pub fn apply(&mut self, object: &Value) {
        let [kind, namespace, _] = object.key();
        let home = fixtures::namespace(&namespace, json!({}));
        // The server makes `kube-system` itself, and lets nobody delete it.
        if !["", "kube-system"].contains(&&*namespace) && !self.applied.contains_key(&home.key()) {
            self.apply(&home);
        }
        let path = Self::path(object);
        let relabelled =
            |old: &Value| fixtures::Pod(old.clone()).labels(object["metadata"]["labels"].clone()).0;
        match self.applied.get(&object.key()) {
            Some(old) if old == object => return,
            Some(old) if relabelled(old) == *object => {
                self.request("PATCH", &path, &json!([{"op": "add", "path": "/metadata/labels", "value": object["metadata"]["labels"]}]));
            }
            Some(old) if kind != "Pod" => {
                let mut patch = vec![json!({"op": "add", "path": "/spec", "value": object["spec"]})];
                let annotations = &object["metadata"]["annotations"];
                if old["metadata"]["annotations"] != *annotations {
                    patch.push(json!({"op": "add", "path": "/metadata/annotations", "value": annotations}));
                }
                self.request("PATCH", &path, &patch.into());
            }
            old => {
                if old.is_some() {
                    self.delete(object);
                }
                self.create(object);
                if object["metadata"]["deletionTimestamp"].is_string() {
                    self.begin_deleting(object);
                }
            }
        }
        self.applied.insert(object.key(), object.clone());
    }

    /// Unlike [`Api::apply`], it keeps no copy.
    pub fn create(&self, object: &Value) {
        self.request("POST", &collection(object), object);
        if object["status"].is_object() {
            self.request("PATCH", &(Self::path(object) + "/status"), &json!({"status": object["status"]}));
        }
    }

    /// Deletes an object with no grace period, and returns its last state.
    pub fn remove(&self, object: &Value) -> Value {
        self.request("DELETE", &(Self::path(object) + "?gracePeriodSeconds=0"), &Value::Null)
    }

    /// No kubelet runs, so the pod stays terminating.
    pub fn begin_deleting(&self, pod: &Value) {
        self.request("DELETE", &format!("{}?gracePeriodSeconds=3600", Self::path(pod)), &Value::Null);
    }

    pub fn delete(&mut self, object: &Value) {
        let mut left = self.remove(object);
        if object["kind"] == "Namespace" {
            left["spec"]["finalizers"] = json!([]);
            self.request("PUT", &(Self::path(object) + "/finalize"), &left);
        }
        self.applied.remove(&object.key());
    }

    /// Makes the random objects equal to a world's. The server deletes no namespace that has
    /// pods, so those stay.
    pub fn follow(&mut self, world: &World) {
        let is_gone = |object: &&Value| World::may_hold(object) && !world.objects.contains_key(&object.key());
        let gone: Vec<_> = self.applied().filter(is_gone).cloned().collect();
        gone.iter().for_each(|object| self.delete(object));
        world.objects.values().for_each(|object| self.apply(object));
    }

    /// The objects that have been applied and not deleted.
    pub fn applied(&self) -> impl Iterator<Item = &Value> {
        self.applied.values()
    }

    /// Deletes everything that was applied.
    pub fn empty(&mut self) {
        for (kind, ..) in KINDS {
            let objects: Vec<_> = self.applied().filter(|object| object["kind"] == kind).cloned().collect();
            objects.iter().for_each(|object| self.delete(object));
        }
    }

    /// The model of what the server holds now.
    pub fn model(&self) -> Cluster {
        let watched = KINDS
            .iter()
            .filter(|(kind, ..)| policy::Kind::ALL.iter().any(|watched| watched.into_str() == *kind));
        let lists: Vec<_> = watched
            .filter(|(kind, ..)| self.crd.is_some() || *kind != "ClusterNetworkPolicy")
            .map(|(_, api, plural)| self.request("GET", &format!("{api}/{plural}"), &Value::Null))
            .collect();
        fixtures::model(&lists)
    }
}

pub fn collection(object: &Value) -> String {
    let [kind, namespace, _] = object.key();
    let (_, api, plural) = KINDS.iter().find(|(known, ..)| *known == kind).unwrap();
    if namespace.is_empty() {
        format!("{api}/{plural}")
    } else {
        format!("{api}/namespaces/{namespace}/{plural}")
    }
}

/// The first version that a CRD serves.
pub(crate) fn served_version(crd: &Value) -> &str {
    let mut versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    versions.find(|version| version["served"] == true).and_then(|version| version["name"].as_str()).unwrap()
}
