//! Answers on the local socket.

use std::{
    path::PathBuf,
    sync::{Arc, mpsc::Sender},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use k8s::api::Api;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter},
    net::{UnixListener, UnixStream},
    sync::{broadcast::error::RecvError, oneshot},
    time::timeout,
};

use super::{Input, Metrics, Readiness, http::keep_trying, journal::Journal};
use crate::{flags::values::LONGEST_TIME, flow::Line, socket};

const LONGEST_REQUEST: u64 = 256;

#[derive(Clone)]
pub struct Control {
    pub inputs: Sender<Input>,
    pub metrics: Arc<Metrics>,
    pub readiness: Arc<Readiness>,
    pub journal: Arc<Journal>,
    pub api: Option<Api>,
}

impl Control {
    pub async fn serve(self, run_dir: PathBuf) {
        let serve = || async {
            let (listener, _file) = socket::bind(&run_dir)?;
            let listener = UnixListener::from_std(listener)?;
            loop {
                let (stream, _) = listener.accept().await?;
                tokio::spawn(self.clone().answer(stream));
            }
        };
        keep_trying(&format!("the status socket in {run_dir:?}"), serve).await;
    }

    async fn answer(self, mut stream: UnixStream) -> anyhow::Result<()> {
        let mut request = String::new();
        timeout(socket::TIMEOUT, BufReader::new((&mut stream).take(LONGEST_REQUEST)).read_line(&mut request))
            .await??;
        let (request, argument) = request.trim_end().split_once(' ').unwrap_or((request.trim_end(), ""));
        let time = argument.parse().map(Duration::from_millis);
        let answer = match request {
            socket::STATUS => serde_json::to_string(&self.ask(Input::Status).await?)?,
            socket::METRICS => self.metrics.render(self.readiness.is_ready())?,
            socket::ARGUMENTS => format!("{:?}", Vec::from_iter(std::env::args_os())),
            socket::PAUSE => {
                let time = Some(time?.min(LONGEST_TIME)).filter(|time| !time.is_zero());
                serde_json::to_string(&self.ask(|reply| Input::Pause(time, reply)).await?)?
            }
            socket::CATCH_UP => {
                serde_json::to_string(&self.catch_up().await.map_err(|error| error.to_string()))?
            }
            socket::FLOWS | socket::FOLLOW => {
                return self.flows(stream, time?, request == socket::FOLLOW).await;
            }
            _ => return Ok(()),
        };
        Ok(timeout(socket::TIMEOUT, stream.write_all(answer.as_bytes())).await??)
    }

    async fn ask<T>(&self, input: impl FnOnce(oneshot::Sender<T>) -> Input) -> anyhow::Result<T> {
        let (reply, answer) = oneshot::channel();
        self.inputs.send(input(reply))?;
        Ok(answer.await?)
    }

    async fn catch_up(&self) -> anyhow::Result<()> {
        let api = self
            .api
            .as_ref()
            .context("the agent follows files, and only an API server can say what is current")?;
        let since = Instant::now();
        api.relist();
        if let Ok(done) =
            timeout(socket::CATCH_UP_TIMEOUT, self.ask(|reply| Input::CatchUp(since, reply))).await
        {
            return done;
        }
        let status = self.ask(Input::Status).await?;
        bail!("it has not caught up: {}", [status.awaiting, status.warnings].concat().join("; "))
    }

    async fn flows(&self, mut stream: UnixStream, age: Duration, follow: bool) -> anyhow::Result<()> {
        let (mut reader, writer) = stream.split();
        let (mut writer, (recent, mut news)) = (BufWriter::new(writer), self.journal.since(age));
        for record in recent {
            writer.write_all((serde_json::to_string(&record)? + "\n").as_bytes()).await?;
        }
        let mut line = String::new();
        loop {
            writer.write_all((line + "\n").as_bytes()).await?;
            writer.flush().await?;
            line = tokio::select! {
                next = news.recv(), if follow => match next {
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
