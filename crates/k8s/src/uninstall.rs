//! Finds out whether the agent's DaemonSet is being removed.
//!
//! An uninstall deletes the namespace, the account, its rights and the DaemonSet in any order, so the
//! agent may have lost the right to ask by the time that it is stopped.

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Namespace, Pod},
};
use kube::api::ListParams;
use policy::Id;
use tokio::time::{sleep, timeout};

use crate::Api;

/// Well within a pod's usual grace period.
const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);
/// An API server that is starting refuses everyone until it has read the roles, so a refusal must last.
const REFUSALS: usize = 4;

enum Answer {
    Installed,
    Removed(&'static str),
    Refused(&'static str),
    Unknown(String),
}

impl Api {
    /// What shows that podfence is being uninstalled, or `None` if it is not. The error says why
    /// that is not known.
    pub async fn uninstall_reason(&self, daemon_set: &Id) -> Result<Option<&'static str>, String> {
        let mut failure = "the API server does not answer".to_owned();
        let ask = async {
            self.reconnect().await;
            let mut refusals = 0;
            loop {
                match self.ask_about(daemon_set).await {
                    Answer::Installed => return None,
                    Answer::Removed(reason) => return Some(reason),
                    Answer::Refused(reason) if refusals + 1 == REFUSALS => return Some(reason),
                    Answer::Refused(_) => refusals += 1,
                    Answer::Unknown(cause) => (refusals, failure) = (0, cause),
                }
                sleep(RETRY).await;
            }
        };
        timeout(TIMEOUT, ask).await.map_err(|_| failure)
    }

    async fn ask_about(&self, id: &Id) -> Answer {
        let sets = kube::Api::<DaemonSet>::namespaced(self.client(), &id.namespace);
        let refusal = match sets.get_metadata(&id.name).await {
            Ok(set) if set.metadata.deletion_timestamp.is_some() => {
                return Answer::Removed("its DaemonSet is being deleted");
            }
            Ok(_) => None,
            Err(error) => match reason(&error) {
                "NotFound" => return Answer::Removed("its DaemonSet is gone"),
                "Unauthorized" => return Answer::Refused("its account is gone"),
                "Forbidden" => Some(error),
                _ => return Answer::Unknown(error.to_string()),
            },
        };
        // A namespace that is deleted loses its pods first, while the DaemonSet is still there.
        let by_name = ListParams::default().fields(&format!("metadata.name={}", id.namespace));
        let namespaces = kube::Api::<Namespace>::all(self.client()).list_metadata(&by_name).await;
        if let Ok(list) = &namespaces
            && list.items.iter().all(|namespace| namespace.metadata.deletion_timestamp.is_some())
        {
            return Answer::Removed("its namespace is being deleted");
        }
        let Some(refusal) = refusal else {
            return namespaces.map_or_else(|error| Answer::Unknown(error.to_string()), |_| Answer::Installed);
        };
        // A Role that is merely missing is no uninstall.
        match kube::Api::<Pod>::all(self.client()).list_metadata(&ListParams::default().limit(1)).await {
            Err(error) if reason(&error) == "Forbidden" => Answer::Refused("its account has lost its rights"),
            _ => Answer::Unknown(refusal.to_string()),
        }
    }
}

/// Unlike the status code, this cannot come from a proxy's error page.
fn reason(error: &kube::Error) -> &str {
    match error {
        kube::Error::Api(status) => &status.reason,
        _ => "",
    }
}
