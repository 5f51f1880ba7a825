//! `podfence agent`
//!
//! The watches and HTTP share one thread, and the [`Enforcer`] has another. So no commit delays
//! an answer to a probe, and no slow client delays a commit.

mod enforcer;
mod feed;
mod http;
mod interfaces;
mod metrics;
mod readiness;
mod writer;

use std::{
    path::PathBuf,
    sync::{Arc, mpsc},
    thread,
};

use anyhow::{Context, anyhow};
use clap::builder::{PathBufValueParser, TypedValueParser};
use cluster::api::Api;
use kernel::RouteWatch;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use self::{
    enforcer::{Enforcer, Input},
    feed::Feed,
    interfaces::Interfaces,
    metrics::Metrics,
    readiness::Readiness,
};
use crate::flags::{
    Enforcement, Logging, NodeName, usage,
    values::{self, Cidrs},
};

#[derive(clap::Args)]
pub struct Args {
    /// Credentials for the API server [default: the pod's service account]
    #[arg(
        long,
        env = "PODFENCE_KUBECONFIG",
        value_name = "FILE",
        value_parser = PathBufValueParser::new().try_map(values::existing_path)
    )]
    kubeconfig: Option<PathBuf>,

    /// Follow a manifest file or a folder of them in place of an API server; may be repeated
    #[arg(
        short,
        long,
        env = "PODFENCE_FILENAME",
        value_name = "PATH",
        conflicts_with = "kubeconfig",
        value_parser = PathBufValueParser::new().try_map(values::followed_path)
    )]
    filename: Vec<PathBuf>,

    #[command(flatten)]
    node: NodeName,

    /// This node's pod ranges [default: the Node's spec.podCIDRs]
    #[arg(long, env = "PODFENCE_POD_CIDRS", value_name = "CIDR,...", value_parser = values::cidrs)]
    pod_cidrs: Vec<Cidrs>,

    /// The port of /healthz and /readyz, or 0 for none
    #[arg(long, env = "PODFENCE_HEALTH_PORT", value_name = "PORT", default_value = "20244", allow_negative_numbers = true, value_parser = values::port)]
    health_port: u16,

    /// The port of /metrics, or 0 for none
    #[arg(long, env = "PODFENCE_METRICS_PORT", value_name = "PORT", default_value = "20245", allow_negative_numbers = true, value_parser = values::port)]
    metrics_port: u16,

    #[command(flatten)]
    enforcement: Enforcement,

    #[command(flatten)]
    logging: Logging,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if args.health_port != 0 && args.health_port == args.metrics_port {
        return Err(usage(format!("--health-port and --metrics-port are both '{}'", args.health_port)).into());
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(args))
}

async fn serve(args: Args) -> anyhow::Result<()> {
    let node = args.node.get()?;
    args.logging.start();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let api =
        if args.filename.is_empty() { Some(Api::connect(args.kubeconfig.as_deref()).await?) } else { None };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), %node, "starting");

    let readiness = Arc::new(Readiness::new(api.is_some()));
    let metrics = Arc::new(Metrics::new(api.is_some())?);
    tokio::spawn(http::health(args.health_port, readiness.clone()));
    tokio::spawn(http::metrics(args.metrics_port, metrics.clone(), readiness.clone()));

    let (inputs, queue) = mpsc::channel();
    let feed = Arc::new(Feed::new(inputs.clone(), readiness.clone(), metrics.clone()));
    let interfaces = Interfaces::new(args.pod_cidrs.concat())?;
    let enforcer = Enforcer::new(
        node.clone(),
        api.is_some(),
        args.enforcement.settings(),
        interfaces,
        readiness,
        metrics,
    );
    let mut enforcing = on_thread("enforcer", move || enforcer.run(&queue))?;
    let source = async {
        match api {
            Some(api) => api.follow(&node, feed).await,
            None => {
                let failure =
                    on_thread("files", move || cluster::files::follow(&args.filename, &*feed))?.await?;
                return Err(failure).context("cannot watch the files");
            }
        }
        Err(anyhow!("the watches have ended"))
    };

    tokio::select! {
        failure = source => return failure,
        failure = follow_routes(&inputs) => return failure,
        _ = &mut enforcing => return Err(anyhow!("the enforcer has ended")),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    inputs.send(Input::Stop)?;
    enforcing.await?;
    tracing::info!("stopped; the table stays");
    Ok(())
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
