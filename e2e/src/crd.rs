//! The ClusterNetworkPolicy CRD, which every test starts with.

use std::{env, fs};

use serde_json::Value;

use crate::{Api, eventually};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const GROUP: &str = "policy.networking.k8s.io";

/// The tests' own, which takes any spec.
pub fn minimal() -> Value {
    serde_saphyr::from_str(include_str!("../crds/cluster-network-policy.yaml")).unwrap()
}

/// The one in the file that `E2E_CRD` names, or else the minimal one.
pub fn usual() -> Value {
    env::var_os("E2E_CRD")
        .map_or_else(minimal, |path| serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap())
}

impl Api {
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
            let list = format!(
                "/apis/{GROUP}/{}/clusternetworkpolicies",
                crd["spec"]["versions"][0]["name"].as_str().unwrap()
            );
            eventually(|| self.try_request("GET", &list, &Value::Null));
            eventually(|| discovered(self).then_some(()).ok_or("the CRD is not in discovery"));
        }
        self.crd = wanted;
    }
}
