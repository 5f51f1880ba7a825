//! Starts the agent's threads and tasks, and joins them up.

use std::{
    io,
    net::IpAddr,
    panic,
    path::PathBuf,
    process,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use compiler::Settings;
use dataplane::Linux;
use k8s::{Api, TaintEdits};
use netlink::RouteWatch;
use policy::Name;
use tokio::{runtime::Handle, sync::oneshot};

use crate::{
    control::server::Server,
    flows::{nflog, store::FlowStore},
    health, http,
    main_loop::{self, Input, MainLoop},
    metrics::Metrics,
    reporters,
    sources::{cni_results, sink::LoopSink},
};

pub struct Config {
    pub node: Name,
    /// Without it, the pods and the policies come from the files.
    pub api: Option<Api>,
    pub files: Vec<PathBuf>,
    pub settings: Settings,
    pub cni_results_dir: Option<PathBuf>,
    pub read_back_period: Duration,
    pub run_dir: PathBuf,
    /// Without an address a port is open on all, and port 0 is none.
    pub health: (Option<IpAddr>, u16),
    pub metrics: (Option<IpAddr>, u16),
    pub metrics_path: String,
    pub kube_router_metrics: bool,
    pub taints_when_ready: TaintEdits,
    pub label_node: bool,
    pub events: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Netlink(#[from] netlink::Error),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
    #[error("cannot start a thread")]
    Thread(#[from] io::Error),
    #[error("cannot watch the files")]
    Files(#[source] notify::Error),
    #[error("the watches have ended")]
    WatchesEnded,
}

/// Runs until `stop` completes, and leaves the tables as they are.
pub async fn run(config: Config, stop: impl Future<Output = ()>) -> Result<(), Error> {
    // An agent that had lost a thread would look healthy.
    let report_panic = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report_panic(info);
        process::abort()
    }));

    let api = config.api.clone();
    let metrics = Arc::new(Metrics::new(api.is_some(), config.kube_router_metrics)?);
    let ((inputs, queue), (packet_logs, packet_log)) = (mpsc::channel(), mpsc::channel());
    let connect = {
        let (settings, metrics, inputs) =
            (config.settings.clone(), metrics.dataplane.clone(), inputs.clone());
        let from_files = api.is_none();
        move || {
            let inputs = inputs.clone();
            let report = move |event| _ = inputs.send(Input::Dataplane(event));
            let (linux, packets) = Linux::open(&settings, from_files, metrics.clone(), report)?;
            _ = packet_logs.send(packets);
            Ok(linux)
        }
    };
    let options = main_loop::Options {
        node: config.node.clone(),
        settings: config.settings,
        from_api: api.is_some(),
        reads_cni_results: config.cni_results_dir.is_some(),
        read_back_period: config.read_back_period,
    };
    let main_loop = MainLoop::new(options, connect, metrics.latency.clone());
    let (snapshots, flows) = (main_loop.snapshots(), Arc::new(FlowStore::new(config.node.to_string())));

    let (lost, store, names) =
        (metrics.dataplane.packets_suppressed.clone(), flows.clone(), snapshots.clone());
    spawn("flows", move || packet_log.recv().map(|log| nflog::read(log, &names, &store, &lost)))?;
    let server = Server {
        inputs: inputs.clone(),
        snapshots: snapshots.clone(),
        metrics: metrics.clone(),
        flows,
        api: api.clone(),
    };
    tokio::spawn(server.serve(config.run_dir));
    tokio::spawn(http::serve("--health-port", config.health, health::routes(snapshots.clone())));
    tokio::spawn(http::serve(
        "--metrics-port",
        config.metrics,
        metrics.clone().routes(&config.metrics_path, snapshots.clone()),
    ));
    if let Some(api) = api.clone().filter(|_| config.label_node || !config.taints_when_ready.is_empty()) {
        tokio::spawn(reporters::node::run(
            api,
            config.taints_when_ready,
            config.label_node,
            snapshots.clone(),
        ));
    }
    if let Some(api) = api.filter(|_| config.events) {
        tokio::spawn(reporters::events::run(api, snapshots));
    }
    if let Some(folder) = config.cni_results_dir {
        let inputs = inputs.clone();
        let report = move |live, released| _ = inputs.send(Input::Sandboxes(live, released));
        spawn::<()>("cni-results", move || cni_results::watch(&folder, netlink::link_names, report))?;
    }
    let looping = spawn("main-loop", move || main_loop.run(&queue))?;

    let sink = Arc::new(LoopSink { inputs: inputs.clone(), metrics });
    let watch_objects = async {
        if let Some(api) = config.api {
            api.watch(&config.node, sink).await;
        } else if let Ok(error) = spawn("files", move || loader::watch(&config.files, &*sink))?.await {
            return Err(Error::Files(error));
        }
        Err(Error::WatchesEnded)
    };
    tokio::select! {
        failure = watch_objects => return failure,
        failure = watch_routes(&inputs) => return failure,
        () = stop => {}
    }
    _ = inputs.send(Input::Stop);
    _ = looping.await;
    tracing::info!("stopped; the table stays");
    Ok(())
}

async fn watch_routes(inputs: &mpsc::Sender<Input>) -> Result<(), Error> {
    let mut watch = RouteWatch::open()?;
    loop {
        _ = inputs.send(Input::Routes(watch.read().await?));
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
