//! Reads a page of JSON one object at a time, since a hundred of the largest policies would not fit in memory.

use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde_json::{Deserializer, Error};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::protobuf::ListMetadata;
use crate::RequestError;

const LEAST_READ: usize = 64 << 10;

/// Gives `take` each object. After an error, those are not the whole page.
pub(super) async fn page<O: DeserializeOwned>(
    body: impl AsyncRead + Unpin,
    mut take: impl FnMut(O),
) -> Result<ListMetadata, RequestError> {
    let (mut text, mut metadata) = (Text { body, buffer: Vec::new(), start: 0 }, None);
    text.expect(b"{").await?;
    loop {
        let field: String = text.value().await?;
        text.expect(b":").await?;
        match field.as_str() {
            "metadata" => metadata = Some(text.value().await?),
            "items" if text.skip(b"[").await?.is_some() => {
                let mut has_more = text.skip(b"]").await?.is_none();
                while has_more {
                    take(text.value().await?);
                    has_more = text.expect(b",]").await? == b',';
                    // A large object takes long, and the other watches share the thread.
                    tokio::task::coop::consume_budget().await;
                }
            }
            "items" => text.value().await?,
            _ => _ = text.value::<IgnoredAny>().await?,
        }
        if text.expect(b",}").await? == b'}' {
            return Ok(metadata.ok_or_else(|| Error::missing_field("metadata"))?);
        }
    }
}

struct Text<R> {
    body: R,
    buffer: Vec<u8>,
    start: usize,
}

impl<R: AsyncRead + Unpin> Text<R> {
    /// Doubles what is unread, so that a value is parsed only a few times. Returns false at the end.
    async fn read_more(&mut self) -> Result<bool, RequestError> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        let wanted = self.buffer.len().max(LEAST_READ) as u64;
        Ok((&mut self.body).take(wanted).read_to_end(&mut self.buffer).await? > 0)
    }

    async fn value<T: DeserializeOwned>(&mut self) -> Result<T, RequestError> {
        loop {
            let mut values = Deserializer::from_slice(&self.buffer[self.start..]).into_iter();
            let (value, end) = (values.next(), self.start + values.byte_offset());
            match value {
                // A number at the very end may go on.
                Some(Ok(value)) if end < self.buffer.len() => {
                    self.start = end;
                    return Ok(value);
                }
                Some(Err(error)) if !error.is_eof() => return Err(error.into()),
                _ if self.read_more().await? => {}
                _ => return Err(cut_off()),
            }
        }
    }

    /// Passes over the next sign, if it is one of these.
    async fn skip(&mut self, signs: &[u8]) -> Result<Option<u8>, RequestError> {
        loop {
            self.start = self.buffer.len() - self.buffer[self.start..].trim_ascii_start().len();
            if let Some(&next) = self.buffer.get(self.start) {
                self.start += usize::from(signs.contains(&next));
                return Ok(signs.contains(&next).then_some(next));
            }
            if !self.read_more().await? {
                return Err(cut_off());
            }
        }
    }

    async fn expect(&mut self, signs: &[u8]) -> Result<u8, RequestError> {
        let unexpected = || Error::custom(format!("expected one of `{}` in a list", signs.escape_ascii()));
        Ok(self.skip(signs).await?.ok_or_else(unexpected)?)
    }
}

fn cut_off() -> RequestError {
    Error::custom("the list ends too early").into()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    async fn items(text: &[u8]) -> Option<Vec<Value>> {
        let mut items = Vec::new();
        page(text, |item| items.push(item)).await.ok().map(|_| items)
    }

    #[tokio::test]
    async fn a_page_gives_its_items_and_one_that_is_cut_off_is_an_error() {
        let all = vec![json!({"a": "],}"}), json!({"long": "x".repeat(5 * LEAST_READ)}), json!({})];
        let list = json!({"kind": "List", "count": 12, "items": all, "metadata": {"resourceVersion": "1"}});
        assert_eq!(items(format!("{list}").as_bytes()).await.as_ref(), Some(&all));
        assert_eq!(items(format!("{list:#}\n").as_bytes()).await.as_ref(), Some(&all));

        for none in ["null", "[ ]"] {
            let text = format!(r#"{{"metadata":{{"resourceVersion":"1"}},"items":{none}}}"#);
            assert_eq!(items(text.as_bytes()).await, Some(vec![]));
        }
        let text = br#"{"metadata":{"resourceVersion":"1"},"items":[{"a":1},{"b":2}]}"#;
        for length in 0..text.len() {
            assert_eq!(items(&text[..length]).await, None, "{length}");
        }
    }
}
