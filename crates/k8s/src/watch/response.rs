//! Reads the responses to lists and watches, in whichever encoding the server has chosen.

use std::{io, pin::Pin, time::Instant};

use futures::TryStreamExt;
use http::{
    HeaderValue,
    header::{ACCEPT, CONTENT_TYPE},
};
use http_body_util::BodyExt;
use kube::{Client, api::WatchEvent, core::Status};
use tokio::io::{AsyncBufRead, AsyncBufReadExt};
use tokio_util::io::StreamReader;

use super::{
    json,
    protobuf::{self, Decoder, ListMetadata},
    store::Change,
};
use crate::{RequestError, objects::Object};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const EITHER: HeaderValue = HeaderValue::from_static("application/vnd.kubernetes.protobuf, application/json");

pub(super) struct Response<O> {
    body: Pin<Box<dyn AsyncBufRead + Send>>,
    /// `None` for JSON.
    decoder: Option<Decoder<O>>,
}

impl<O: Object> Response<O> {
    /// Fails unless the server accepts the request. With a decoder, it asks for protobuf.
    pub async fn to(
        mut request: http::Request<Vec<u8>>,
        client: &Client,
        decoder: Option<Decoder<O>>,
    ) -> Result<Self, RequestError> {
        request.headers_mut().extend(decoder.map(|_| (ACCEPT, EITHER)));
        let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
        let is_protobuf = head
            .headers
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(PROTOBUF.as_bytes()));
        if !head.status.is_success() {
            let bytes = body.collect().await?.to_bytes();
            let status = if is_protobuf {
                protobuf::status(bytes.clone()).ok()
            } else {
                serde_json::from_slice(&bytes).ok()
            };
            let status =
                status.unwrap_or_else(|| Status::failure(String::from_utf8_lossy(&bytes).trim(), ""));
            return Err(kube::Error::Api(status.with_code(head.status.as_u16()).boxed()).into());
        }
        let body = Box::pin(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
        Ok(Self { body, decoder: decoder.filter(|_| is_protobuf) })
    }

    pub fn is_protobuf(&self) -> bool {
        self.decoder.is_some()
    }

    /// Gives `take` each object of a page. After an error, those are not the whole page.
    pub async fn page(mut self, take: impl FnMut(O)) -> Result<ListMetadata, RequestError> {
        match self.decoder {
            Some(decoder) => protobuf::page(&mut self.body, decoder, take).await,
            None => json::page(self.body, take).await,
        }
    }

    /// A watch's next event, with the time at which it began to arrive. `None` at the watch's end.
    pub async fn event(&mut self) -> Result<Option<(Change<O>, Instant)>, RequestError> {
        if self.body.fill_buf().await?.is_empty() {
            return Ok(None);
        }
        let received = Instant::now();
        if let Some(decoder) = self.decoder {
            return Ok(Some((protobuf::event(&mut self.body, decoder).await?, received)));
        }
        let mut line = Vec::new();
        self.body.read_until(b'\n', &mut line).await?;
        let change = match serde_json::from_slice(&line)? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => Change::Applied(object),
            WatchEvent::Deleted(object) => Change::Deleted(object),
            WatchEvent::Bookmark(bookmark) => Change::Bookmark(Some(bookmark.metadata.resource_version)),
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        };
        Ok(Some((change, received)))
    }
}
