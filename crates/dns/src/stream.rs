//! One direction of a TCP connection, as DNS messages.

/// Segments that wait for an earlier one. Any more are left out, and the stream then ends at that gap.
const MOST_AHEAD: usize = 64;

/// It starts only at a SYN. From any other place, text that a pod has put into a record could pass for a message.
pub(crate) struct Stream {
    next: u32,
    bytes: Vec<u8>,
    ahead: Vec<(u32, Vec<u8>)>,
}

impl Stream {
    /// Takes the sequence number of the first byte.
    pub fn new(next: u32) -> Self {
        Self { next, bytes: Vec::new(), ahead: Vec::new() }
    }

    /// Takes a segment, which may repeat or overtake others. Returns the messages that it completes.
    pub fn push(&mut self, sequence: u32, payload: &[u8]) -> Vec<Vec<u8>> {
        if payload.is_empty() {
            return Vec::new();
        }
        self.ahead.push((sequence, payload.into()));
        let is_due = |next: u32, sequence: u32| next.wrapping_sub(sequence).cast_signed() >= 0;
        while let Some(at) = self.ahead.iter().position(|(sequence, _)| is_due(self.next, *sequence)) {
            let (sequence, segment) = self.ahead.swap_remove(at);
            let new = segment.get(self.next.wrapping_sub(sequence) as usize..).unwrap_or_default();
            self.bytes.extend(new);
            self.next = self.next.wrapping_add(new.len() as u32);
        }
        self.ahead.truncate(MOST_AHEAD);

        let (mut messages, mut rest) = (Vec::new(), &self.bytes[..]);
        while let Some((length, body)) = rest.split_first_chunk()
            && let Some((message, later)) = body.split_at_checked(u16::from_be_bytes(*length).into())
        {
            messages.push(message.to_vec());
            rest = later;
        }
        if !messages.is_empty() {
            self.bytes = rest.to_vec();
        }
        messages
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.ahead.iter().map(|(_, segment)| 64 + segment.len()).sum::<usize>()
    }
}
