//! Renders the metrics on a thread of its own, so that no scrape delays a probe.

use std::{
    io, thread,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Bytes,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use tokio::sync::{mpsc, oneshot};

/// More than there can be connections. Past it a scrape waits for a place.
const MOST_WAITING: usize = 128;
/// After a rendering the thread rests so many times as long, so scrapes cannot take more than a fifth of a core.
const REST: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(2);

type Text = Result<Bytes, String>;

#[derive(Clone)]
pub struct Scraper(mpsc::Sender<oneshot::Sender<Text>>);

impl Scraper {
    pub fn start(render: impl Fn() -> prometheus::Result<String> + Send + 'static) -> io::Result<Self> {
        let (requests, mut waiting) = mpsc::channel::<oneshot::Sender<Text>>(MOST_WAITING);
        thread::Builder::new().name("metrics".into()).spawn(move || {
            let mut replies = Vec::new();
            while waiting.blocking_recv_many(&mut replies, MOST_WAITING) > 0 {
                replies.retain(|reply| !reply.is_closed());
                if replies.is_empty() {
                    continue;
                }
                let started = Instant::now();
                let text = render().map(Bytes::from).map_err(|error| error.to_string());
                replies.drain(..).for_each(|reply| _ = reply.send(text.clone()));
                thread::sleep(LONGEST_REST.min(REST * started.elapsed()));
            }
        })?;
        Ok(Self(requests))
    }

    /// The text is never older than the call. Calls that wait together share one.
    pub async fn scrape(&self) -> Text {
        let (reply, text) = oneshot::channel();
        _ = self.0.send(reply).await;
        text.await.unwrap_or_else(|_| Err("the agent is stopping".into()))
    }

    pub fn routes(self, path: &str) -> Router {
        let scrape = async move || match self.scrape().await {
            Ok(text) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error)),
        };
        Router::new().route(path, get(scrape))
    }
}
