//! `podfence agent`
//!
//! The watches and HTTP share one thread, the [`Enforcer`] has another and the [`Sweeper`] a third.
//! So no commit delays an answer to a probe, and no slow client or sweep delays a commit.

mod anomalies;
mod chores;
mod complainer;
mod control;
mod enforcer;
mod exposure;
mod feed;
mod heap;
mod http;
mod inputs;
mod interfaces;
mod journal;
mod judge;
mod kube_router_metrics;
mod listener;
mod metrics;
mod naming;
mod publisher;
mod readiness;
mod sweeper;
mod tallies;
mod trial;
mod waiters;
mod writer;

use std::{
    path::PathBuf,
    sync::{Arc, mpsc},
    thread,
};

use anyhow::{Context, anyhow};
use kernel::RouteWatch;
use tokio::sync::oneshot;

use self::{
    control::Control,
    enforcer::{Enforcer, Input, Links},
    feed::Feed,
    interfaces::Interfaces,
    journal::Journal,
    metrics::Metrics,
    publisher::Publisher,
    readiness::Readiness,
    sweeper::Sweeper,
};
use crate::{cleanup, flags::AgentFlags, runtime};

pub fn run(flags: AgentFlags) -> anyhow::Result<()> {
    flags.check()?;
    if flags.kube_router.cleanup_config {
        return cleanup::run(&cleanup::Args { wait: false, run_dir: flags.run_dir });
    }
    runtime::block_on(serve(flags))
}

async fn serve(flags: AgentFlags) -> anyhow::Result<()> {
    let node = flags.node.get()?;
    flags.logging.start(flags.kube_router.verbosity >= 2);
    flags.kube_router.report_ignored();
    let stop = runtime::stop_signal()?;
    let api = if flags.filename.is_empty() { Some(flags.credentials.connect().await?) } else { None };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), %node, "starting");

    let readiness = Arc::new(Readiness::new(api.is_some()));
    let metrics = Arc::new(Metrics::new(api.is_some(), flags.http.kube_router_metrics)?);
    let (inputs, queue) = mpsc::channel();
    let journal = Arc::new(Journal::new(node.to_string()));
    let control = Control {
        inputs: inputs.clone(),
        metrics: metrics.clone(),
        readiness: readiness.clone(),
        journal: journal.clone(),
        api: api.clone(),
    };
    tokio::spawn(control.serve(flags.run_dir.run_dir.clone()));
    tokio::spawn(http::health(flags.http.clone(), readiness.clone()));
    tokio::spawn(http::metrics(flags.http.clone(), metrics.clone(), readiness.clone()));

    let feed = Arc::new(Feed::new(inputs.clone(), readiness.clone(), metrics.clone()));
    let (notes, noted) = mpsc::channel();
    let sweeper =
        Sweeper::new(noted, flags.enforcement.settings().revocation_mark, metrics.clone(), readiness.clone());
    let sweeping = on_thread("sweeper", move || sweeper.run())?;
    let recording = follow_records(flags.cni_results_dir().map(Into::into), inputs.clone());
    let links =
        Links { inputs: inputs.clone(), sweeper: notes, readiness: readiness.clone(), metrics, journal };
    let enforcer = Enforcer::new(node.clone(), &flags, links)?;
    if let Some(api) = api.clone().filter(|_| flags.patches_node()) {
        let (taints, labels, uid) = (flags.taints_when_ready, flags.label_node, enforcer.node_uid());
        tokio::spawn(Publisher { api, node: node.clone(), taints, labels, readiness, uid }.run());
    }
    if let Some(api) = api.clone().filter(|_| flags.events) {
        tokio::spawn(complainer::run(api, node.clone(), enforcer.faults()));
    }
    let mut enforcing = on_thread("enforcer", move || enforcer.run(&queue))?;
    let source = async {
        match api {
            Some(api) => api.follow(&node, feed).await,
            None => {
                let failure =
                    on_thread("files", move || loader::files::follow(&flags.filename, &*feed))?.await?;
                return Err(failure).context("cannot watch the files");
            }
        }
        Err(anyhow!("the watches have ended"))
    };

    tokio::select! {
        failure = source => return failure,
        failure = follow_routes(&inputs) => return failure,
        _ = &mut enforcing => return Err(anyhow!("the enforcer has ended")),
        _ = sweeping => return Err(anyhow!("the sweeper has ended")),
        failure = recording => return failure,
        () = stop => {}
    }
    inputs.send(Input::Stop)?;
    enforcing.await?;
    tracing::info!("stopped; the table stays");
    Ok(())
}

async fn follow_records(folder: Option<PathBuf>, inputs: mpsc::Sender<Input>) -> anyhow::Result<()> {
    let Some(folder) = folder else { return std::future::pending().await };
    let report = move |live, released| _ = inputs.send(Input::Records(live, released));
    let following = on_thread("records", move || k8s::records::follow(&folder, kernel::link_names, report))?;
    following.await.context("the reader of the runtime's records has ended")
}

async fn follow_routes(inputs: &mpsc::Sender<Input>) -> anyhow::Result<()> {
    let mut watch = RouteWatch::open()?;
    loop {
        inputs.send(Input::Routes(watch.read().await?))?;
        watch.changed().await?;
    }
}

/// Unlike Tokio's blocking tasks, such a thread does not hold up the end of the process.
fn on_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> anyhow::Result<oneshot::Receiver<T>> {
    let (done, result) = oneshot::channel();
    thread::Builder::new().name(name.into()).spawn(move || done.send(work()).is_ok())?;
    Ok(result)
}
