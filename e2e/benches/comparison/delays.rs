//! The time from an API write to the first packet that obeys it, beside that to a plain watch.

use std::{
    io,
    pin::pin,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use netns::Netns;
use podfence_e2e::{
    path::{PATIENCE, Path},
    samples::milliseconds,
};
use serde_json::Value;

use crate::cluster::Cluster;

pub const POLICIES: &str = "/apis/networking.k8s.io/v1/networkpolicies";
pub const PODS: &str = "/api/v1/pods";

const SAMPLES: usize = 80;
/// A slow agent gets fewer samples, and no fewer than this.
const FEWEST_SAMPLES: usize = 4;
const SAMPLING_TIME: Duration = Duration::from_secs(12);

/// Milliseconds to the packets and to the watch. Writes that close and that open take turns.
pub type Delays = Vec<[f64; 2]>;

/// `write` opens the path (`true`) or closes it, by one write to the kind that `list` lists. The path is
/// open before and after.
pub fn measure(
    cluster: &Cluster,
    node: &Netns,
    list: &str,
    path: &Path,
    mut write: impl FnMut(bool),
) -> Option<Delays> {
    let (seen, _stop) = watch(cluster, node, list);
    let (mut delays, began) = (Vec::new(), Instant::now());
    for sample in 0..SAMPLES {
        let open = sample % 2 == 1;
        if !open && sample >= FEWEST_SAMPLES && began.elapsed() > SAMPLING_TIME {
            break;
        }
        // Out of step with any period that an agent has.
        thread::sleep(Duration::from_millis(fastrand::Rng::with_seed(sample as u64).u64(100..150)));
        let prober = path.prober();
        assert_ne!(prober.passes(), open, "the verdict changed before the write");
        let (started, obeyed) = thread::scope(|scope| {
            let probing = scope.spawn(|| prober.await_verdict(open));
            let started = Instant::now();
            write(open);
            (started, probing.join().unwrap())
        });
        let Some(obeyed) = obeyed else {
            write(true);
            return None;
        };
        delays.push([obeyed, seen.recv_timeout(PATIENCE).unwrap()].map(|time| milliseconds(time - started)));
    }
    Some(delays)
}

/// The times at which a plain watch on the node has each event whole. It asks for the agent's encoding, which
/// is protobuf for pods and JSON for the rest. It ends with the second result.
fn watch(cluster: &Cluster, node: &Netns, list: &str) -> (mpsc::Receiver<Instant>, impl Sized + use<>) {
    let now = cluster.control.api.request("GET", &format!("{list}?limit=1"), &Value::Null);
    let url =
        format!("{list}?watch=true&resourceVersion={}", now["metadata"]["resourceVersion"].as_str().unwrap());
    let (kubeconfig, node) =
        (Kubeconfig::from_yaml(&cluster.control.kubeconfig("podfence")).unwrap(), node.clone());
    let ((sender, seen), (stop, stopped)) = (mpsc::channel(), tokio::sync::oneshot::channel::<()>());
    let is_protobuf = list == PODS;
    let follow = async move {
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        let encoding = if is_protobuf { "application/vnd.kubernetes.protobuf" } else { "application/json" };
        let request =
            http::Request::get(url).header(http::header::ACCEPT, encoding).body(Vec::new()).unwrap();
        let mut body = pin!(Client::try_from(config).unwrap().request_stream(request).await.unwrap());
        let note = async {
            while sender.send(Instant::now()).is_ok() && skip_event(&mut body, is_protobuf).await.is_ok() {}
        };
        tokio::select! {
            () = note => {}
            _ = stopped => {}
        }
    };
    thread::spawn(move || {
        node.enter(|| {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .map(|runtime| runtime.block_on(follow))
        })
    });
    seen.recv_timeout(PATIENCE).unwrap();
    (seen, stop)
}

async fn skip_event(body: &mut (impl AsyncBufRead + Unpin), is_protobuf: bool) -> io::Result<()> {
    let mut length = [0; 4];
    body.read_exact(&mut length).await?;
    match is_protobuf {
        true => body.read_exact(&mut vec![0; u32::from_be_bytes(length) as usize]).await,
        false => body.read_until(b'\n', &mut Vec::new()).await.map(drop),
    }
}
