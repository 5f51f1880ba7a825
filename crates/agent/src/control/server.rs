//! Answers on the local socket.

use std::{
    error::Error,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s::Api;
use prometheus::IntCounter;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter},
    net::{UnixListener, UnixStream},
    sync::{broadcast::error::RecvError, oneshot},
    time::timeout,
};

use super::{socket, status::Status};
use crate::{
    connections::{Connections, accept},
    flows::{Line, store::FlowStore},
    http::keep_trying,
    metrics::Scraper,
    queue::{Input, Queue},
    snapshot::{Snapshots, latest},
};

/// An error ends the connection with no answer.
type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

const LONGEST_REQUEST: u64 = 256;

#[derive(Clone)]
pub struct Server {
    pub inputs: Arc<Queue>,
    pub scraper: Scraper,
    pub snapshots: Snapshots,
    pub flows: Arc<FlowStore>,
    pub api: Option<Api>,
}

impl Server {
    pub async fn serve(self, run_dir: PathBuf, evicted: IntCounter) {
        let serve = || async {
            let (listener, _file) = socket::bind(&run_dir)?;
            let listener = UnixListener::from_std(listener)?;
            let mut connections = Connections::new(evicted.clone());
            loop {
                let (stream, _) = accept(|| listener.accept()).await;
                let process = stream.peer_cred().ok().and_then(|peer| peer.pid());
                connections.spawn(process, self.clone().answer(stream)).await;
            }
        };
        keep_trying(&format!("the status socket in {run_dir:?}"), serve).await;
    }

    async fn answer(mut self, mut stream: UnixStream) -> Outcome {
        let mut request = String::new();
        timeout(socket::TIMEOUT, BufReader::new((&mut stream).take(LONGEST_REQUEST)).read_line(&mut request))
            .await??;
        let (request, argument) = request.trim_end().split_once(' ').unwrap_or((request.trim_end(), ""));
        let time = argument.parse().map(Duration::from_millis);
        let answer = match request {
            socket::STATUS => serde_json::to_string(&Status::from(&*latest(&self.snapshots)))?,
            socket::METRICS => String::from_utf8(self.scraper.scrape().await?.into())?,
            socket::ARGUMENTS => format!("{:?}", Vec::from_iter(std::env::args_os())),
            socket::PAUSE => {
                let time = Some(time?.min(socket::LONGEST_PAUSE)).filter(|time| !time.is_zero());
                let (reply, outcome) = oneshot::channel();
                self.inputs.push(Input::Pause(time, reply));
                serde_json::to_string(&outcome.await?)?
            }
            socket::CATCH_UP => serde_json::to_string(&self.catch_up().await)?,
            socket::FLOWS | socket::FOLLOW => {
                return self.send_flows(stream, time?, request == socket::FOLLOW).await;
            }
            _ => return Ok(()),
        };
        Ok(timeout(socket::TIMEOUT, stream.write_all(answer.as_bytes())).await??)
    }

    async fn catch_up(&mut self) -> Result<(), String> {
        let api = self
            .api
            .as_ref()
            .ok_or("the agent follows files, and only an API server can say what is current")?;
        let since = Instant::now();
        api.relist();
        let caught_up = self.snapshots.wait_for(|snapshot| snapshot.current_as_of >= Some(since));
        if timeout(socket::CATCH_UP_TIMEOUT, caught_up).await.is_ok_and(|found| found.is_ok()) {
            return Ok(());
        }
        let snapshot = latest(&self.snapshots);
        Err(format!(
            "it has not caught up: {}",
            [&snapshot.awaiting[..], &snapshot.warnings].concat().join("; ")
        ))
    }

    async fn send_flows(&self, mut stream: UnixStream, age: Duration, follow: bool) -> Outcome {
        let (mut reader, writer) = stream.split();
        let (mut writer, (recent, mut later)) = (BufWriter::new(writer), self.flows.since(age));
        for record in recent {
            writer.write_all((serde_json::to_string(&record)? + "\n").as_bytes()).await?;
        }
        let mut line = String::new();
        loop {
            writer.write_all((line + "\n").as_bytes()).await?;
            writer.flush().await?;
            line = tokio::select! {
                next = later.recv(), if follow => match next {
                    Ok(record) => serde_json::to_string(&record)?,
                    Err(RecvError::Lagged(missed)) => serde_json::to_string(&Line::Missed { missed })?,
                    Err(RecvError::Closed) => return Ok(()),
                },
                _ = reader.read_u8(), if follow => return Ok(()),
                else => return Ok(()),
            };
        }
    }
}
