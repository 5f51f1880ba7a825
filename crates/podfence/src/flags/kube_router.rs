//! The flags of kube-router's firewall role that podfence has no equal of.

use clap::{Args, Command};

use super::{Switch, usage, values};

#[derive(Args)]
#[command(next_help_heading = "From kube-router")]
pub struct KubeRouter {
    /// Must be true
    #[arg(long, env = "PODFENCE_RUN_FIREWALL", switch = (), default_value = "true")]
    run_firewall: bool,
    /// Must be false
    #[arg(long, env = "PODFENCE_RUN_ROUTER", switch = ())]
    run_router: bool,
    /// Must be false
    #[arg(long, env = "PODFENCE_RUN_SERVICE_PROXY", switch = ())]
    run_service_proxy: bool,
    /// Must be false
    #[arg(long, env = "PODFENCE_RUN_LOADBALANCER", switch = ())]
    run_loadbalancer: bool,

    /// Do what `podfence cleanup` does, and exit
    #[arg(long, env = "PODFENCE_CLEANUP_CONFIG", switch = ())]
    pub cleanup_config: bool,
    /// 2 or more means --log-level=debug
    #[arg(short, long = "v", env = "PODFENCE_V", value_name = "LEVEL", default_value = "0")]
    pub verbosity: u8,

    /// No effect: both families are always enforced
    #[arg(long, env = "PODFENCE_ENABLE_IPV4", ignored_switch = ())]
    enable_ipv4: Option<bool>,
    /// No effect: both families are always enforced
    #[arg(long, env = "PODFENCE_ENABLE_IPV6", ignored_switch = ())]
    enable_ipv6: Option<bool>,
    /// No effect: podfence sets up no CNI
    #[arg(long, env = "PODFENCE_ENABLE_CNI", ignored_switch = ())]
    enable_cni: Option<bool>,
    /// No effect: --new-pods decides, and closes them by default
    #[arg(long, env = "PODFENCE_NETPOL_DEFAULT_DENY", ignored_switch = ())]
    netpol_default_deny: Option<bool>,
    /// No effect: podfence always uses nftables
    #[arg(long, env = "PODFENCE_USE_NFTABLES_FOR_NETPOL", ignored_switch = ())]
    use_nftables_for_netpol: Option<bool>,
    /// No effect: each change is committed as it arrives
    #[arg(long, env = "PODFENCE_IPTABLES_SYNC_PERIOD", value_name = "DURATION", value_parser = values::go_duration)]
    iptables_sync_period: Option<String>,
    /// No effect: the agent waits for the API server, and is not ready meanwhile
    #[arg(long, env = "PODFENCE_CACHE_SYNC_TIMEOUT", value_name = "DURATION", value_parser = values::go_duration)]
    cache_sync_timeout: Option<String>,
    /// No effect: Services are evaluated against their backends
    #[arg(long, env = "PODFENCE_SERVICE_CLUSTER_IP_RANGE", value_name = "CIDR,...", value_parser = values::cidrs)]
    service_cluster_ip_range: Vec<values::Cidrs>,
    /// No effect: Services are evaluated against their backends
    #[arg(long, env = "PODFENCE_SERVICE_EXTERNAL_IP_RANGE", value_name = "CIDR,...", value_parser = values::cidrs)]
    service_external_ip_range: Vec<values::Cidrs>,
    /// No effect: Services are evaluated against their backends
    #[arg(long, env = "PODFENCE_LOADBALANCER_IP_RANGE", value_name = "CIDR,...", value_parser = values::cidrs)]
    loadbalancer_ip_range: Vec<values::Cidrs>,
}

trait IgnoredSwitch {
    /// A switch with no default, so that it shows whether it was given.
    fn ignored_switch(self, _: ()) -> Self;
}

impl IgnoredSwitch for clap::Arg {
    fn ignored_switch(self, (): ()) -> Self {
        self.switch(()).default_value(None)
    }
}

impl KubeRouter {
    pub fn check(&self) -> Result<(), clap::Error> {
        let refusals = [
            (self.run_router, "--run-router=true asks for routing"),
            (self.run_service_proxy, "--run-service-proxy=true asks for a service proxy"),
            (self.run_loadbalancer, "--run-loadbalancer=true asks for a load balancer"),
            (!self.run_firewall && !self.cleanup_config, "--run-firewall=false leaves nothing to do"),
        ];
        match refusals.into_iter().find(|(asked, _)| *asked) {
            Some((_, request)) => {
                Err(usage(format!("{request}: podfence enforces network policy and does nothing else")))
            }
            None => Ok(()),
        }
    }

    /// Logs each flag that was given and has no effect, with the reason from its help.
    pub fn report_ignored(&self) {
        let given = [
            ("enable-ipv4", self.enable_ipv4.is_some()),
            ("enable-ipv6", self.enable_ipv6.is_some()),
            ("enable-cni", self.enable_cni.is_some()),
            ("netpol-default-deny", self.netpol_default_deny.is_some()),
            ("use-nftables-for-netpol", self.use_nftables_for_netpol.is_some()),
            ("iptables-sync-period", self.iptables_sync_period.is_some()),
            ("cache-sync-timeout", self.cache_sync_timeout.is_some()),
            ("service-cluster-ip-range", !self.service_cluster_ip_range.is_empty()),
            ("service-external-ip-range", !self.service_external_ip_range.is_empty()),
            ("loadbalancer-ip-range", !self.loadbalancer_ip_range.is_empty()),
        ];
        for flag in Self::augment_args(Command::new("")).get_arguments() {
            if let (Some(name), Some(help)) = (flag.get_long(), flag.get_help())
                && given.contains(&(name, true))
            {
                tracing::warn!("--{name} has {}", help.to_string().replacen("No", "no", 1));
            }
        }
    }
}
