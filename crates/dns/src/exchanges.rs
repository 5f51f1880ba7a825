//! Pairs one pod's questions with their answers.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    net::SocketAddr,
};

use crate::{
    Answer, Outcome, Packet, Transport,
    message::{Message, Question},
    stream::Stream,
};

/// Past any of these the oldest are forgotten.
const MOST_QUESTIONS: usize = 1024;
const MOST_CONNECTIONS: usize = 256;
const MOST_STREAM_BYTES: usize = 128 << 10;

/// The pod's end, and the server's as the pod sees it.
type Ends = (SocketAddr, SocketAddr);

#[derive(Default)]
pub struct Exchanges {
    /// A keyed hash of each question that has no answer yet, with its ends.
    questions: VecDeque<u64>,
    hasher: RandomState,
    /// The one that was last used comes last.
    connections: VecDeque<Connection>,
}

struct Connection {
    ends: Ends,
    questions: Stream,
    answers: Option<Stream>,
}

impl Exchanges {
    /// Takes a packet that the pod has sent.
    pub fn sent(&mut self, packet: &Packet<'_>) {
        let ends = (packet.source, packet.destination);
        let messages = match packet.transport {
            Transport::Udp => return self.ask(ends, packet.payload),
            Transport::Tcp { sequence, syn } => {
                let sequence = sequence.wrapping_add(syn.into());
                let new = || Connection { ends, questions: Stream::new(sequence), answers: None };
                let Some(mut connection) = self.take(ends).filter(|_| !syn).or(syn.then(new)) else { return };
                let messages = connection.questions.push(sequence, packet.payload);
                self.keep(connection);
                messages
            }
        };
        messages.iter().for_each(|message| self.ask(ends, message));
    }

    /// Takes a packet from a trusted server. Returns each answer that it completes, or why that opens nothing.
    pub fn received(&mut self, packet: &Packet<'_>) -> Vec<Result<Answer, Outcome>> {
        let ends = (packet.destination, packet.source);
        let Transport::Tcp { sequence, syn } = packet.transport else {
            return vec![self.answer(ends, Message::response(packet.payload))];
        };
        let (Some(mut connection), sequence) = (self.take(ends), sequence.wrapping_add(syn.into())) else {
            return Vec::from_iter((!packet.payload.is_empty()).then_some(Err(Outcome::Unasked)));
        };
        if syn {
            connection.answers = Some(Stream::new(sequence));
        }
        let messages = connection.answers.as_mut().map(|stream| stream.push(sequence, packet.payload));
        let mut answers = Vec::new();
        for message in messages.iter().flatten() {
            // A Service may lead to another port of the server, where no DNS is spoken.
            let Some(response) = Message::response(message) else { return answers };
            answers.push(self.answer(ends, Some(response)));
        }
        self.keep(connection);
        answers
    }

    fn ask(&mut self, ends: Ends, message: &[u8]) {
        let Some(question) = Message::question(message) else { return };
        if self.questions.len() == MOST_QUESTIONS {
            self.questions.pop_front();
        }
        self.questions.push_back(self.key(ends, &question));
    }

    fn answer(&mut self, ends: Ends, response: Option<Message<'_>>) -> Result<Answer, Outcome> {
        let response = response.ok_or(Outcome::Unasked)?;
        let key = self.key(ends, &response.question);
        let at = self.questions.iter().rposition(|asked| *asked == key).ok_or(Outcome::Unasked)?;
        self.questions.remove(at);
        response.answer().ok_or(Outcome::Empty)
    }

    fn key(&self, ends: Ends, question: &Question) -> u64 {
        self.hasher.hash_one((ends, question))
    }

    fn take(&mut self, ends: Ends) -> Option<Connection> {
        self.connections.remove(self.connections.iter().rposition(|connection| connection.ends == ends)?)
    }

    fn keep(&mut self, connection: Connection) {
        self.connections.push_back(connection);
        let mut size = self.stream_bytes();
        while size > MOST_STREAM_BYTES || self.connections.len() > MOST_CONNECTIONS {
            size -= self.connections.pop_front().map_or(size, |oldest| oldest.size());
        }
    }

    /// What is held of messages that are not yet whole.
    pub fn stream_bytes(&self) -> usize {
        self.connections.iter().map(Connection::size).sum()
    }
}

impl Connection {
    fn size(&self) -> usize {
        self.questions.size() + self.answers.as_ref().map_or(0, Stream::size)
    }
}
