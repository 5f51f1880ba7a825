//! `podfence agent`

use std::process;

use agent::Config;
use tracing::Level;

use super::cleanup;
use crate::{
    flags::{AgentFlags, EtcDir},
    runtime,
};

pub fn run(flags: AgentFlags) -> anyhow::Result<()> {
    flags.check()?;
    if flags.kube_router.cleanup_config {
        let etc = EtcDir { etc_dir: EtcDir::DEFAULT.into() };
        return cleanup::run(&cleanup::Args { wait: false, state: flags.state, etc, run_dir: flags.run_dir });
    }
    let node = flags.node.get()?;
    let logs = flags.logging.start(flags.kube_router.verbosity >= 2)?;
    let outcome = runtime::block_on(async {
        flags.kube_router.report_ignored();
        let stop = runtime::stop_signal()?;
        let settings = flags.enforcement.settings();
        let mut api = if flags.filename.is_empty() { Some(flags.credentials.connect().await?) } else { None };
        api.iter_mut().for_each(|api| api.memory_limit = settings.memory_limit);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), %node, "starting");
        let config = Config {
            node,
            api,
            files: flags.filename.clone(),
            settings,
            cni_results_dirs: flags.cni_results_dirs(),
            read_back_period: flags.read_back_period,
            remote_pods_timeout: flags.remote_pods_timeout,
            state_dir: flags.state.if_given_or_present(),
            daemon_set: flags.daemon_set().cloned(),
            run_dir: flags.run_dir.run_dir,
            health: (flags.http.health_addr.flatten(), flags.http.health_port),
            metrics: (flags.http.metrics_addr.flatten(), flags.http.metrics_port),
            metrics_path: flags.http.metrics_path,
            kube_router_metrics: flags.http.kube_router_metrics,
            taints_when_ready: flags.taints_when_ready,
            label_node: flags.label_node,
            events: flags.events,
            pod_events: flags.pod_events,
            logs: logs.clone(),
        };
        Ok(agent::run(config, stop).await?)
    });
    // `main` would print the error itself, and so wait for ever if nobody reads it.
    if let Err(error) = &outcome {
        logs.push(Level::ERROR, format!("error: {error:#}\n").as_bytes());
    }
    logs.flush();
    outcome.or_else(|_| process::exit(1))
}
