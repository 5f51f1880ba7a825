//! Starts the agent's threads and tasks, and joins them up.

use std::{
    io,
    net::IpAddr,
    path::PathBuf,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use compiler::{Settings, TABLE};
use dataplane::{Linux, metrics::Heartbeat};
use k8s::{Api, Sink, Source, TaintEdits};
use netlink::{Nftables, RouteWatch};
use policy::{Id, Name};
use tokio::{
    runtime::Handle,
    sync::oneshot,
    time::{sleep, timeout},
};

use crate::{
    boot_report,
    control::server::Server,
    flows::{history, nflog, open, store::FlowStore},
    health, http,
    logs::LogQueue,
    main_loop::{self, MainLoop, RemotePods},
    metrics::{Metrics, Scraper},
    queue::{Input, Queue},
    reporters,
    runtime_thread::RuntimeThread,
    snapshot::latest,
    sources::{cni_results, sink::LoopSink},
    state::StateDir,
};

/// How long a stopping agent waits for the disk.
const DISK_TIMEOUT: Duration = Duration::from_secs(5);
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(5);

pub struct Config {
    pub node: Name,
    /// Without it, the pods and the policies come from the files.
    pub api: Option<Api>,
    pub files: Vec<PathBuf>,
    pub settings: Settings,
    pub cni_results_dirs: Vec<PathBuf>,
    pub read_back_period: Duration,
    pub remote_pods_timeout: Duration,
    pub run_dir: PathBuf,
    pub state_dir: Option<StateDir>,
    /// The DaemonSet that runs the agent. Without it no stop counts as an uninstall.
    pub daemon_set: Option<Id>,
    /// Without an address a port is open on all, and port 0 is none.
    pub health: (Option<IpAddr>, u16),
    pub metrics: (Option<IpAddr>, u16),
    pub metrics_path: String,
    pub kube_router_metrics: bool,
    pub taints_when_ready: TaintEdits,
    pub label_node: bool,
    pub events: bool,
    pub pod_events: bool,
    pub logs: LogQueue,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Netlink(#[from] netlink::Error),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
    #[error("cannot start a thread")]
    Thread(#[from] io::Error),
    #[error("the watches have ended")]
    WatchesEnded,
}

/// Runs until `stop` completes, and leaves the tables in the kernel.
pub async fn run(mut config: Config, stop: impl Future<Output = ()>) -> Result<(), Error> {
    config.logs.abort_on_panic();
    if let Some(api) = &mut config.api {
        api.is_restart = Nftables::open().and_then(|mut nftables| nftables.exists(TABLE)).unwrap_or(false);
    }
    let api = config.api.clone();
    let (inputs, (packet_logs, packet_log)) = (Arc::new(Queue::default()), mpsc::channel());
    let metrics =
        Arc::new(Metrics::new(api.is_some(), config.kube_router_metrics, inputs.clone(), config.logs)?);
    let connect = {
        let (settings, metrics, inputs) =
            (config.settings.clone(), metrics.dataplane.clone(), inputs.clone());
        let from_files = api.is_none();
        move || {
            let inputs = inputs.clone();
            let report = move |event| inputs.push(Input::Dataplane(event));
            let (linux, packets) = Linux::open(&settings, from_files, metrics.clone(), report)?;
            _ = packet_logs.send(packets);
            Ok(linux)
        }
    };
    let options = main_loop::Options {
        node: config.node.clone(),
        settings: config.settings.clone(),
        from_api: api.is_some(),
        reads_cni_results: !config.cni_results_dirs.is_empty(),
        read_back_period: config.read_back_period,
        remote_pods: api
            .as_ref()
            .map(|api| RemotePods::new(api.remote_pods.clone(), config.remote_pods_timeout)),
    };
    let main_loop = MainLoop::new(options, connect, metrics.latency.clone());
    let (snapshots, flows) = (main_loop.snapshots(), Arc::new(FlowStore::new(config.node.to_string())));

    let (lost, store, names, queue) =
        (metrics.dataplane.packets_suppressed.clone(), flows.clone(), snapshots.clone(), inputs.clone());
    spawn("flows", move || packet_log.recv().map(|log| nflog::read(log, &names, &store, &lost, &queue)))?;
    if config.settings.flow_rate > 0 {
        let (store, state) = (flows.clone(), snapshots.clone());
        spawn("audit", move || open::audit(&state, &store, &config.settings))?;
    }
    if let Some((folder, store)) = config.state_dir.clone().map(|folder| (folder, flows.clone())) {
        spawn("flow-history", move || history::keep(&folder, &store))?;
    }
    if let Some(api) = api.clone().filter(|_| config.pod_events) {
        tokio::spawn(reporters::pod_events::run(api, snapshots.clone(), flows.subscribe()));
    }
    let (uninstall, uninstalled) = mpsc::channel();
    let recording = config.state_dir.map(|folder| {
        let report = boot_report::read(&config.run_dir);
        if let Some(Err(cause)) = &report {
            tracing::warn!("boot is not covered: {cause}");
        }
        let (covered, snapshots) = (metrics.boot_covered.clone(), snapshots.clone());
        spawn("state", move || {
            reporters::state::run(&folder, report == Some(Ok(())), &covered, snapshots);
            // On this thread no write can come after the removal.
            if let Ok(Err(error)) = uninstalled.try_recv().map(|()| folder.remove()) {
                tracing::error!("cannot remove {:?}, so a reboot closes the pods: {error}", folder.file());
            }
        })
    });
    let recording = recording.transpose()?;
    let (rendered, state) = (metrics.clone(), snapshots.clone());
    let scraper = Scraper::start(move || rendered.render(&latest(&state)))?;
    let server = Server {
        inputs: inputs.clone(),
        snapshots: snapshots.clone(),
        scraper: scraper.clone(),
        flows,
        api: api.clone(),
    };
    let socket = server.serve(config.run_dir, metrics.evicted_from("socket"));
    let routes = health::routes(snapshots.clone(), metrics.heartbeats());
    let health = http::serve("--health-port", config.health, routes, metrics.evicted_from("health"));
    let routes = scraper.routes(&config.metrics_path);
    let scrapes = http::serve("--metrics-port", config.metrics, routes, metrics.evicted_from("metrics"));
    let _listeners = RuntimeThread::start("listeners", async { _ = tokio::join!(socket, health, scrapes) })?;
    tokio::spawn(beat(metrics.watches.clone()));
    if let Some(api) = api.clone().filter(|_| config.label_node || !config.taints_when_ready.is_empty()) {
        tokio::spawn(reporters::node::run(
            api,
            config.taints_when_ready,
            config.label_node,
            snapshots.clone(),
        ));
    }
    if let Some(api) = api.clone().filter(|_| config.events) {
        tokio::spawn(reporters::events::run(api, snapshots));
    }
    let heartbeat = metrics.dataplane.heartbeat.clone();
    let sink = Arc::new(LoopSink { inputs: inputs.clone(), metrics });
    if !config.cni_results_dirs.is_empty() {
        let (inputs, sink) = (inputs.clone(), sink.clone());
        let report = move |live, released| inputs.push(Input::Sandboxes(live, released));
        let set_error = move |cause| sink.set_error(Source::CniResults, cause);
        spawn::<()>("cni-results", move || {
            cni_results::watch(&config.cni_results_dirs, netlink::link_names, report, set_error)
        })?;
    }
    let queue = inputs.clone();
    let looping = spawn("main-loop", move || main_loop.run(&queue, heartbeat))?;

    let watch_objects = async {
        match config.api {
            Some(api) => api.watch(&config.node, sink).await,
            None => _ = spawn::<()>("files", move || loader::watch(&config.files, &*sink))?.await,
        }
        Err(Error::WatchesEnded)
    };
    // The watches go on while the API server is asked.
    let stop = async {
        stop.await;
        let Some((api, daemon_set)) = api.zip(config.daemon_set) else { return false };
        is_uninstalled(&api, &daemon_set).await
    };
    let is_uninstalled = tokio::select! {
        failure = watch_objects => return failure,
        failure = watch_routes(&inputs) => return failure,
        is_uninstalled = stop => is_uninstalled,
    };
    if is_uninstalled {
        _ = uninstall.send(());
        inputs.push(Input::Uninstalled);
    }
    inputs.push(Input::Stop);
    _ = looping.await;
    if let Some(recording) = recording
        && timeout(DISK_TIMEOUT, recording).await.is_err()
    {
        tracing::error!("the state folder does not answer, and may be out of date");
    }
    tracing::info!("stopped; the table stays");
    Ok(())
}

async fn is_uninstalled(api: &Api, daemon_set: &Id) -> bool {
    let answer = api.uninstall_reason(daemon_set).await;
    match &answer {
        Ok(Some(reason)) => {
            tracing::warn!("podfence is being uninstalled, so the default deny will lapse: {reason}")
        }
        Ok(None) => tracing::info!("{daemon_set} is still there, so the default deny stays"),
        Err(cause) => {
            tracing::warn!("cannot tell whether {daemon_set} is gone, so the default deny stays: {cause}")
        }
    }
    matches!(answer, Ok(Some(_)))
}

/// Shows that the thread on which it runs is not stuck.
async fn beat(heartbeat: Heartbeat) {
    loop {
        heartbeat.beat();
        sleep(HEARTBEAT_PERIOD).await;
    }
}

async fn watch_routes(inputs: &Queue) -> Result<(), Error> {
    let mut watch = RouteWatch::open()?;
    loop {
        inputs.push(Input::Routes(watch.read()?));
        watch.changed().await?;
    }
}

/// Unlike Tokio's blocking tasks, such a thread does not hold up the end of the process.
fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<oneshot::Receiver<T>> {
    let ((done, result), runtime) = (oneshot::channel(), Handle::current());
    thread::Builder::new().name(name.into()).spawn(move || {
        let _within = runtime.enter();
        _ = done.send(work());
    })?;
    Ok(result)
}
