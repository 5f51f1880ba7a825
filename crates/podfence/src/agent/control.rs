//! Answers on the local socket.

use std::{
    path::PathBuf,
    sync::{Arc, mpsc::Sender},
};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::oneshot,
    time::timeout,
};

use super::{Input, Metrics, Readiness, http::keep_trying};
use crate::socket;

const LONGEST_REQUEST: u64 = 256;

#[derive(Clone)]
pub struct Control {
    pub inputs: Sender<Input>,
    pub metrics: Arc<Metrics>,
    pub readiness: Arc<Readiness>,
}

impl Control {
    pub async fn serve(self, run_dir: PathBuf) {
        let serve = || async {
            let (listener, _file) = socket::bind(&run_dir)?;
            let listener = UnixListener::from_std(listener)?;
            loop {
                let (stream, _) = listener.accept().await?;
                tokio::spawn(timeout(socket::TIMEOUT, self.clone().answer(stream)));
            }
        };
        keep_trying(&format!("the status socket in {run_dir:?}"), serve).await;
    }

    async fn answer(self, mut stream: UnixStream) -> anyhow::Result<()> {
        let mut request = String::new();
        BufReader::new((&mut stream).take(LONGEST_REQUEST)).read_line(&mut request).await?;
        let answer = match request.trim_end() {
            socket::STATUS => {
                let (reply, status) = oneshot::channel();
                self.inputs.send(Input::Status(reply))?;
                serde_json::to_string(&status.await?)?
            }
            socket::METRICS => self.metrics.render(self.readiness.is_ready())?,
            socket::ARGUMENTS => format!("{:?}", Vec::from_iter(std::env::args_os())),
            _ => return Ok(()),
        };
        Ok(stream.write_all(answer.as_bytes()).await?)
    }
}
