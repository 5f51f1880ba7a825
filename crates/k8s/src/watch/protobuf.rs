//! The framing of Kubernetes' protobuf. A list is taken apart as it arrives, so that only one
//! object is in memory at a time.
//!
//! ```text
//! object = "k8s\0" Envelope { 2: the object }
//! list   = "k8s\0" Envelope { 2: { 1: ListMeta, 2: item, 2: item, … } }
//! watch  = ( length in 4 bytes, Event { 1: type, 2: { 1: object } } ) …
//! ```

use std::io;

use bytes::Bytes;
use prost::Message;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use super::store::Change;
use crate::{RequestError, error::ProtobufError, objects::Object};

pub(super) type Decoder<O> = fn(Bytes) -> Result<O, ProtobufError>;

const MAGIC: &[u8; 4] = b"k8s\0";
const LENGTH_DELIMITED: u64 = 2;
const CONTENT: u64 = 2;
const LIST_METADATA: u64 = 1;
const LIST_ITEM: u64 = 2;
/// More than this is allocated only as the bytes arrive.
const TRUSTED_LENGTH: u64 = 1 << 16;

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", tag = "2")]
    content: Bytes,
}

/// It is read from JSON too.
#[derive(Message, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListMetadata {
    #[prost(string, tag = "2")]
    pub resource_version: String,
    /// Absent or empty on the last page.
    #[prost(string, optional, tag = "3")]
    pub r#continue: Option<String>,
}

#[derive(Message)]
struct Event {
    #[prost(string, tag = "1")]
    r#type: String,
    #[prost(message, required, tag = "2")]
    object: Extension,
}

#[derive(Message)]
struct Extension {
    #[prost(bytes = "bytes", tag = "1")]
    raw: Bytes,
}

#[derive(Message)]
struct Status {
    #[prost(bytes = "bytes", tag = "3")]
    message: Bytes,
    #[prost(string, tag = "4")]
    reason: String,
    #[prost(int32, tag = "6")]
    code: i32,
}

pub(super) fn status(bytes: Bytes) -> Result<kube::core::Status, ProtobufError> {
    let Status { message, reason, code } = Status::decode(open(bytes)?)?;
    Ok(kube::core::Status::failure(&String::from_utf8_lossy(&message), &reason)
        .with_code(code.try_into().unwrap_or(0)))
}

pub(super) async fn page<O>(
    body: &mut (impl AsyncBufRead + Unpin),
    decoder: Decoder<O>,
    mut take: impl FnMut(O),
) -> Result<ListMetadata, RequestError> {
    check_magic(&exactly(body, 4).await?)?;
    let mut list = loop {
        match field(body).await? {
            (CONTENT, length) => break (&mut *body).take(length),
            (_, length) => drop(exactly(body, length).await?),
        }
    };
    let mut end = None;
    while list.limit() > 0 {
        let (tag, length) = field(&mut list).await?;
        let bytes = exactly(&mut list, length).await?;
        match tag {
            LIST_METADATA => end = Some(ListMetadata::decode(bytes).map_err(ProtobufError::from)?),
            LIST_ITEM => take(decoder(bytes)?),
            _ => {}
        }
    }
    // The connection can be used again only once the answer has been read to its end.
    tokio::io::copy_buf(body, &mut tokio::io::sink()).await?;
    Ok(end.ok_or(ProtobufError::Invalid("a list has no metadata"))?)
}

pub(super) async fn event<O: Object>(
    body: &mut (impl AsyncBufRead + Unpin),
    decoder: Decoder<O>,
) -> Result<Change<O>, RequestError> {
    let length = body.read_u32().await?;
    let Event { r#type, object } =
        Event::decode(exactly(body, length.into()).await?).map_err(ProtobufError::from)?;
    let decode = |bytes: Bytes| decoder(open(bytes)?);
    Ok(match &*r#type {
        "ADDED" | "MODIFIED" => Change::Applied(decode(object.raw)?),
        "DELETED" => Change::Deleted(decode(object.raw)?),
        "BOOKMARK" => Change::Bookmark(decode(object.raw)?.metadata().resource_version.clone()),
        "ERROR" => return Err(kube::Error::Api(status(object.raw)?.boxed()).into()),
        _ => return Err(ProtobufError::Invalid("an event has an unknown type").into()),
    })
}

fn check_magic(bytes: &[u8]) -> Result<(), ProtobufError> {
    bytes.starts_with(MAGIC).then_some(()).ok_or(ProtobufError::Invalid("it is not Kubernetes' protobuf"))
}

fn open(bytes: Bytes) -> Result<Bytes, ProtobufError> {
    check_magic(&bytes)?;
    Ok(Envelope::decode(bytes.slice(MAGIC.len()..))?.content)
}

/// The tag and the length of the next field. Envelopes and lists have no other kind.
async fn field(body: &mut (impl AsyncBufRead + Unpin)) -> Result<(u64, u64), RequestError> {
    let key = varint(body).await?;
    if key & 7 != LENGTH_DELIMITED {
        return Err(ProtobufError::Invalid("a list has a field of an unexpected type").into());
    }
    Ok((key >> 3, varint(body).await?))
}

async fn varint(body: &mut (impl AsyncBufRead + Unpin)) -> Result<u64, RequestError> {
    let mut number = 0;
    for shift in (0..63).step_by(7) {
        let byte = body.read_u8().await?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(ProtobufError::Invalid("a length is too large").into())
}

async fn exactly(body: &mut (impl AsyncBufRead + Unpin), length: u64) -> io::Result<Bytes> {
    if length == 0 {
        return Ok(Bytes::new());
    }
    // Most often all of it has arrived.
    let arrived = body.fill_buf().await?;
    if let Some(bytes) =
        usize::try_from(length).ok().and_then(|length| arrived.get(..length)).map(Bytes::copy_from_slice)
    {
        body.consume(bytes.len());
        return Ok(bytes);
    }
    let mut bytes = Vec::with_capacity(length.min(TRUSTED_LENGTH) as usize);
    let read = body.take(length).read_to_end(&mut bytes).await?;
    if read as u64 == length { Ok(bytes.into()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
