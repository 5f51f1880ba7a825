//! The agent's flags, which `doctor` takes too.

use std::{ffi::OsString, fs, net::IpAddr, path::PathBuf, time::Duration};

use clap::{
    ArgAction, Args, Command, FromArgMatches,
    builder::{OsStringValueParser, PathBufValueParser, TypedValueParser},
};
use http::Uri;
use k8s::{Api, TaintEdits};
use policy::Id;

use super::{
    Enforcement, Logging, NodeName, RunDir, StateFolder, Switch,
    kube_router::KubeRouter,
    usage,
    values::{self, Unsettable, or_unset},
};

#[derive(Args)]
pub struct Credentials {
    /// Credentials for the API server [default: the pod's service account]
    #[arg(long, env = "PODFENCE_KUBECONFIG", value_name = "FILE", value_parser = OsStringValueParser::new().try_map(values::optional_path))]
    pub kubeconfig: Option<Unsettable<PathBuf>>,

    /// The API server's address, in place of the one that comes with the credentials
    #[arg(long, alias = "master", env = "PODFENCE_API_SERVER", value_name = "URL", value_parser = or_unset(values::url))]
    api_server: Option<Unsettable<Uri>>,
}

impl Credentials {
    pub async fn connect(&self) -> Result<Api, k8s::ConnectError> {
        Api::connect(self.kubeconfig.as_ref().and_then(Option::as_deref), self.api_server.clone().flatten())
            .await
    }
}

#[derive(Args)]
pub struct AgentFlags {
    #[command(flatten)]
    pub credentials: Credentials,

    /// Follow a manifest file or a folder of them in place of an API server; may be repeated
    #[arg(
        short,
        long,
        env = "PODFENCE_FILENAME",
        value_name = "PATH",
        conflicts_with_all = ["kubeconfig", "api_server"],
        value_parser = PathBufValueParser::new().try_map(values::followed_path)
    )]
    pub filename: Vec<PathBuf>,

    #[command(flatten)]
    pub node: NodeName,

    /// Where the container runtime records each pod's address, or "" to wait for the pod's status
    #[arg(long, env = "PODFENCE_CNI_RESULTS_DIR", value_name = "FOLDERS", value_delimiter = ',', action = clap::ArgAction::Set, default_value = "/var/lib/cni/results,/var/lib/cni/cache/results", value_parser = OsStringValueParser::new().map(PathBuf::from))]
    cni_results_dir: Vec<PathBuf>,

    /// How often the table is compared with the kernel's, for changes that no event showed
    #[arg(long, env = "PODFENCE_READ_BACK_PERIOD", value_name = "SECONDS", default_value = "60", value_parser = values::seconds)]
    pub read_back_period: Duration,

    /// For how long the pods of other nodes are still watched once no rule and no flow needs them
    #[arg(long, env = "PODFENCE_REMOTE_PODS_TIMEOUT", value_name = "SECONDS", default_value = "300", value_parser = values::seconds)]
    pub remote_pods_timeout: Duration,

    /// Taints to add (key=value:Effect, key:Effect) and remove (key-, key:Effect-) once the node enforces
    #[arg(
        long,
        env = "PODFENCE_TAINTS_WHEN_READY",
        value_name = "TAINT,...",
        default_value = "",
        hide_default_value = true
    )]
    pub taints_when_ready: TaintEdits,

    /// Publish podfence/ready and podfence/version as labels of the Node
    #[arg(long, env = "PODFENCE_LABEL_NODE", switch = ())]
    pub label_node: bool,

    /// Put an Event on each policy that cannot be enforced as written
    #[arg(long, env = "PODFENCE_EVENTS", switch = ())]
    pub events: bool,

    /// Put an Event on each local pod whose packets policy denies
    #[arg(long, env = "PODFENCE_POD_EVENTS", switch = (), default_value = "true")]
    pub pod_events: bool,

    /// The DaemonSet that runs this agent. If it is gone when the agent stops, the default deny lapses.
    #[arg(long, env = "PODFENCE_DAEMON_SET", value_name = "NAMESPACE/NAME", value_parser = or_unset(values::object_id))]
    daemon_set: Option<Unsettable<Id>>,

    #[command(flatten)]
    pub state: StateFolder,

    #[command(flatten)]
    pub run_dir: RunDir,

    #[command(flatten)]
    pub http: Http,

    #[command(flatten)]
    pub enforcement: Enforcement,

    #[command(flatten)]
    pub logging: Logging,

    #[command(flatten)]
    pub kube_router: KubeRouter,
}

#[derive(Clone, Args)]
#[command(next_help_heading = "Health and metrics")]
pub struct Http {
    /// The port of /healthz and /readyz, or 0 for none
    #[arg(long, env = "PODFENCE_HEALTH_PORT", value_name = "PORT", default_value = "20244", allow_negative_numbers = true, value_parser = values::port)]
    pub health_port: u16,

    /// The address of that port [default: all]
    #[arg(long, env = "PODFENCE_HEALTH_ADDR", value_name = "ADDRESS", value_parser = or_unset(values::address))]
    pub health_addr: Option<Unsettable<IpAddr>>,

    /// The port of the metrics, or 0 for none
    #[arg(long, env = "PODFENCE_METRICS_PORT", value_name = "PORT", default_value = "20245", allow_negative_numbers = true, value_parser = values::port)]
    pub metrics_port: u16,

    /// The address of that port [default: all]
    #[arg(long, env = "PODFENCE_METRICS_ADDR", value_name = "ADDRESS", value_parser = or_unset(values::address))]
    pub metrics_addr: Option<Unsettable<IpAddr>>,

    /// The URL path of the metrics
    #[arg(long, env = "PODFENCE_METRICS_PATH", value_name = "PATH", default_value = "/metrics", value_parser = values::url_path)]
    pub metrics_path: String,

    /// Also export the four policy metrics of kube-router's nftables mode
    #[arg(long, env = "PODFENCE_KUBE_ROUTER_METRICS", switch = ())]
    pub kube_router_metrics: bool,
}

impl AgentFlags {
    /// Refuses what is wrong only in combination.
    pub fn check(&self) -> Result<(), clap::Error> {
        self.kube_router.check()?;
        let Http { health_port, metrics_port, .. } = self.http;
        if health_port != 0 && health_port == metrics_port {
            return Err(usage(format!("--health-port and --metrics-port are both '{health_port}'")));
        }
        if self.patches_node() && !self.filename.is_empty() {
            return Err(usage(
                "--taints-when-ready and --label-node need an API server, so they cannot go with -f".into(),
            ));
        }
        if self.daemon_set().is_some() && !self.filename.is_empty() {
            return Err(usage("--daemon-set needs an API server, so it cannot go with -f".into()));
        }
        Ok(())
    }

    pub fn daemon_set(&self) -> Option<&Id> {
        self.daemon_set.as_ref()?.as_ref()
    }

    pub fn cni_results_dirs(&self) -> Vec<PathBuf> {
        self.cni_results_dir.iter().filter(|folder| !folder.as_os_str().is_empty()).cloned().collect()
    }

    pub fn patches_node(&self) -> bool {
        self.label_node || !self.taints_when_ready.is_empty()
    }

    /// Parses a command line that has no subcommand. What kube-router's users can see stays as
    /// it was: denials are rejected, and ping, multicast and the node ports are allowed.
    pub fn parse_as_kube_router(args: Vec<OsString>) -> Self {
        let command = Self::augment_args(Command::new("podfence").version(env!("CARGO_PKG_VERSION")))
            .mut_args(|flag| {
                // A repeat replaces, as in kube-router, but must not drop a trusted list's exclusions.
                let id = flag.get_id().clone();
                if matches!(flag.get_action(), ArgAction::Set) && id != "trusted_cidrs" {
                    flag.overrides_with(id)
                } else {
                    flag
                }
            })
            .mut_arg("deny_action", |flag| flag.default_value("reject"));
        let command = ["allow_ping", "allow_multicast", "allow_node_ports"]
            .into_iter()
            .fold(command, |command, name| command.mut_arg(name, |flag| flag.default_value("true")));
        let mut flags =
            Self::from_arg_matches(&command.get_matches_from(args)).unwrap_or_else(|error| error.exit());
        flags.node.host_name =
            fs::read_to_string("/proc/sys/kernel/hostname").ok().map(|name| name.trim().to_lowercase());
        flags
    }
}
