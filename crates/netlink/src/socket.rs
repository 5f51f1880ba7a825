//! A netlink socket for requests, to netfilter unless another is given.
//!
//! The kernel handles a request inside `send`, and each `recv` of a dump queues the next part.
//! So every reply is already waiting, and the socket never has to block.

use std::io;

use netlink_packet_core::{
    DecodeError, DefaultNla, Emitable, NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE,
    NLMSG_ERROR, NetlinkBuffer, NetlinkHeader, NetlinkMessage, NlasIterator,
};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
};
use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_NETFILTER};
use nix::sys::socket::{getsockopt, setsockopt, sockopt};

use crate::Error;

/// The kernel fills a part of a dump up to 32 KiB, and one rule or element is smaller.
pub(crate) const RECEIVE_BUFFER: usize = 64 * 1024;
/// What the kernel keeps back from the send buffer.
const SEND_OVERHEAD: usize = 32;

pub(crate) struct Netfilter {
    socket: Socket,
    port: u32,
    sequence: u32,
    buffer: Vec<u8>,
    send_limit: usize,
    /// How many the kernel has accepted.
    pub batches: u32,
    pub on_batch: Box<dyn Fn() + Send + Sync>,
}

/// How the kernel answered, apart from data.
#[derive(Default)]
pub(crate) struct Response {
    /// An acknowledgement or the end of a dump arrived.
    pub complete: bool,
    /// A dump crossed a commit.
    pub interrupted: bool,
    /// The first error, with the sequence number of the message that caused it.
    pub refusal: Option<(u32, io::Error)>,
}

impl Response {
    /// `action` names what was asked for.
    pub fn check(self, action: &str) -> Result<(), Error> {
        match self.refusal {
            Some((_, cause)) => Err(Error::Refused { action: action.into(), object: None, cause }),
            None if !self.complete => Err(io::Error::other("the kernel did not answer").into()),
            None if self.interrupted => Err(Error::DumpInterrupted),
            None => Ok(()),
        }
    }
}

impl Netfilter {
    pub fn open() -> Result<Self, Error> {
        Self::on(Socket::new(NETLINK_NETFILTER).map_err(Error::NoNetfilter)?)
    }

    pub fn on(mut socket: Socket) -> Result<Self, Error> {
        let port = socket.bind_auto()?.port_number();
        socket.connect(&SocketAddr::new(0, 0))?;
        socket.set_non_blocking(true)?;
        socket.set_cap_ack(true)?;
        Ok(Self {
            socket,
            port,
            sequence: 0,
            buffer: Vec::with_capacity(RECEIVE_BUFFER),
            send_limit: 0,
            batches: 0,
            on_batch: Box::new(|| {}),
        })
    }

    /// Makes room for a message of this size, which would otherwise be cut short.
    pub fn receiving(self, size: usize) -> Self {
        Self { buffer: Vec::with_capacity(size), ..self }
    }

    pub fn into_socket(self) -> Socket {
        self.socket
    }

    pub fn port(&self) -> u32 {
        self.port
    }

    /// Appends a request to `out`, and returns its sequence number.
    pub fn encode(&mut self, message: NetfilterMessage, flags: u16, out: &mut Vec<u8>) -> u32 {
        self.sequence = self.sequence.wrapping_add(1);
        serialize(message, flags, self.sequence, out);
        self.sequence
    }

    /// Tries to make room for one send of `size` bytes, and returns the room that there is.
    pub fn reserve(&mut self, size: usize) -> usize {
        if size > self.send_limit {
            let wanted = size.max(RECEIVE_BUFFER) + SEND_OVERHEAD;
            // A user namespace refuses the first, and `wmem_max` caps the second.
            _ = setsockopt(&self.socket, sockopt::SndBufForce, &wanted)
                .or_else(|_| setsockopt(&self.socket, sockopt::SndBuf, &wanted));
            self.send_limit =
                getsockopt(&self.socket, sockopt::SndBuf).unwrap_or(0).saturating_sub(SEND_OVERHEAD);
        }
        self.send_limit
    }

    /// Sends one request, and gives `on_data` the payload of each data message.
    pub fn request(
        &mut self,
        message: NetfilterMessage,
        flags: u16,
        on_data: impl FnMut(&[u8]),
    ) -> Result<Response, Error> {
        let mut bytes = Vec::new();
        self.encode(message, flags, &mut bytes);
        self.send(&bytes)?;
        self.receive(on_data)
    }

    /// Asks for a dump. The attributes are added here, since the library's messages drop the flag of a nested one.
    pub fn dump(
        &mut self,
        message: NetfilterMessage,
        attributes: &[DefaultNla],
        on_data: impl FnMut(&[u8]),
    ) -> Result<Response, Error> {
        let mut bytes = Vec::new();
        self.encode(message, NLM_F_DUMP, &mut bytes);
        let (start, length) = (bytes.len(), bytes.len() + attributes.buffer_len());
        bytes.resize(length, 0);
        attributes.emit(&mut bytes[start..]);
        NetlinkBuffer::new(&mut bytes).set_length(length as u32);
        self.send(&bytes)?;
        self.receive(on_data)
    }

    /// Sends a request that has no answer but its acknowledgement.
    pub fn execute(&mut self, message: NetfilterMessage, action: &str) -> Result<(), Error> {
        self.request(message, NLM_F_ACK, |_| {})?.check(action)
    }

    /// After an error the kernel has done none of it.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.send(bytes, 0).map(drop)
    }

    /// Reads every reply, so that none is left for the next request.
    pub fn receive(&mut self, mut on_data: impl FnMut(&[u8])) -> Result<Response, Error> {
        let mut response = Response::default();
        let (mut overflow, mut decoded) = (None, Ok(()));
        loop {
            self.buffer.clear();
            match self.socket.recv(&mut self.buffer, 0) {
                Ok(_) => decoded = decoded.and(read_datagram(&self.buffer, &mut response, &mut on_data)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                // Errors have overflowed the receive buffer. The first of them still follow.
                Err(error) if overflow.is_none() => overflow = Some(error),
                Err(error) => return Err(error.into()),
            }
        }
        match overflow {
            Some(error) if response.refusal.is_none() => Err(error.into()),
            _ => decoded.map(|()| response),
        }
    }
}

/// A user namespace refuses to force the size, and `rmem_max` then caps it.
pub(crate) fn enlarge_queue(socket: &Socket, size: usize) {
    _ = setsockopt(socket, sockopt::RcvBufForce, &size)
        .or_else(|_| setsockopt(socket, sockopt::RcvBuf, &size));
}

/// `resource` is an NFLOG group, or the subsystem of a batch.
pub(crate) fn message(
    family: NetfilterProtoFamily,
    resource: u16,
    inner: impl Into<NetfilterMessageInner>,
) -> NetfilterMessage {
    NetfilterMessage::new(NetfilterHeader::new(family, 0, resource), inner.into())
}

pub(crate) fn serialize(message: NetfilterMessage, flags: u16, sequence: u32, out: &mut Vec<u8>) {
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST | flags;
    header.sequence_number = sequence;
    let mut message = NetlinkMessage::new(header, message.into());
    message.finalize();
    let start = out.len();
    out.resize(start + message.header.length as usize, 0);
    message.serialize(&mut out[start..]);
}

pub(crate) fn read_datagram(
    bytes: &[u8],
    response: &mut Response,
    on_data: &mut impl FnMut(&[u8]),
) -> Result<(), Error> {
    for message in messages(bytes) {
        let message = message?;
        response.interrupted |= message.flags() & NLM_F_DUMP_INTR != 0;
        match message.message_type() {
            NLMSG_ERROR | NLMSG_DONE => {
                match message.payload().first_chunk().map_or(0, |code| i32::from_ne_bytes(*code)) {
                    0 => response.complete = true,
                    code => {
                        let cause = io::Error::from_raw_os_error(code.saturating_neg());
                        response.refusal.get_or_insert((message.sequence_number(), cause));
                    }
                }
            }
            _ => on_data(message.payload()),
        }
    }
    Ok(())
}

/// The messages of a datagram. An error is the last item.
pub(crate) fn messages(mut bytes: &[u8]) -> impl Iterator<Item = Result<NetlinkBuffer<&[u8]>, DecodeError>> {
    std::iter::from_fn(move || {
        let message = (!bytes.is_empty()).then(|| NetlinkBuffer::new_checked(bytes))?;
        let length = message.as_ref().map(|message| (message.length() as usize).next_multiple_of(4));
        bytes = length.ok().and_then(|length| bytes.get(length..)).unwrap_or_default();
        Some(message)
    })
}

/// The value of the first attribute of a kind.
pub(crate) fn attribute(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    let attribute =
        NlasIterator::new(bytes).map_while(Result::ok).find(|attribute| attribute.kind() == kind)?;
    let length = attribute.length().into();
    attribute.into_inner().get(4..length)
}

pub(crate) fn number<const N: usize>(bytes: &[u8], kind: u16) -> Option<[u8; N]> {
    attribute(bytes, kind)?.try_into().ok()
}

/// The number at an offset, in the machine's byte order.
pub(crate) fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// A string as the kernel sends it.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').into()
}
