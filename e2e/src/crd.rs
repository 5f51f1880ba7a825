//! The ClusterNetworkPolicy CRD, which every test starts with.

use std::{env, fs};

use serde_json::{Value, json};

use crate::{
    Api,
    api::{GROUP, served_version},
    eventually,
};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// The tests' own, which takes any spec.
pub fn minimal() -> Value {
    serde_saphyr::from_str(include_str!("../crds/cluster-network-policy.yaml")).unwrap()
}

/// The one in the file that `E2E_CRD` names, or else the minimal one.
pub fn usual() -> Value {
    env::var_os("E2E_CRD")
        .map_or_else(minimal, |path| serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap())
}

/// The minimal one with these versions, of which the first is stored. Each comes with whether it is served.
pub fn with_versions(versions: &[(&str, bool)]) -> Value {
    let mut crd = minimal();
    let version = |(index, (name, served)): (usize, &(&str, bool))| json!({"name": name, "served": served, "storage": index == 0, "schema": crd["spec"]["versions"][0]["schema"]});
    crd["spec"]["versions"] = versions.iter().enumerate().map(version).collect();
    crd
}

impl Api {
    /// Changes the versions of the installed CRD, which keeps its objects.
    pub fn upgrade_crd(&mut self, crd: Value) {
        let patch = json!({"spec": {"versions": crd["spec"]["versions"]}});
        self.request("PATCH", &format!("{DEFINITIONS}/clusternetworkpolicies.{GROUP}"), &patch);
        let list = format!("/apis/{GROUP}/{}/clusternetworkpolicies", served_version(&crd));
        self.crd = Some(crd);
        eventually(|| self.try_request("GET", &list, &Value::Null));
    }

    /// Installs this CRD in place of the present one, or none. That deletes its objects.
    pub fn set_crd(&mut self, wanted: Option<Value>) {
        if self.crd == wanted {
            return;
        }
        let discovered = |api: &Self| api.try_request("GET", &format!("/apis/{GROUP}"), &Value::Null).is_ok();
        if self.crd.take().is_some() {
            let path = format!("{DEFINITIONS}/clusternetworkpolicies.{GROUP}");
            self.request("DELETE", &path, &Value::Null);
            eventually(|| {
                let gone = self.try_request("GET", &path, &Value::Null).is_err() && !discovered(self);
                gone.then_some(()).ok_or("the CRD is still there")
            });
            self.applied.retain(|[kind, ..], _| kind != "ClusterNetworkPolicy");
        }
        if let Some(crd) = &wanted {
            self.request("POST", DEFINITIONS, crd);
            let list = format!("/apis/{GROUP}/{}/clusternetworkpolicies", served_version(crd));
            eventually(|| self.try_request("GET", &list, &Value::Null));
            eventually(|| discovered(self).then_some(()).ok_or("the CRD is not in discovery"));
        }
        self.crd = wanted;
    }
}
