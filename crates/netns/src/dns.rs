//! A DNS server and a client over UDP, small enough to answer anything at all.

use std::{
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
    sync::Arc,
    thread::{self, JoinHandle},
};

pub use hickory_proto::op::Message;
use hickory_proto::{
    op::{MessageType, OpCode, Query},
    rr::{Name, RData, Record, RecordType},
};
use socket2::SockRef;

use crate::Host;

pub const PORT: u16 = 53;

/// It answers until it is dropped.
pub struct Nameserver(Vec<(UdpSocket, JoinHandle<()>)>);

impl Nameserver {
    /// `respond` gives the messages that go back for a question.
    pub fn start(
        host: &Host,
        respond: impl Fn(&Message) -> Vec<Message> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let respond = Arc::new(respond);
        let serve = |address: &IpAddr| {
            let (socket, respond) =
                (host.netns.enter(|| UdpSocket::bind((*address, PORT)))?, respond.clone());
            let (own, mut buffer) = (socket.try_clone()?, [0; 512]);
            let thread = thread::spawn(move || {
                // It ends if an answer cannot be sent, or the socket is shut down.
                while let Ok((length @ 1.., client)) = own.recv_from(&mut buffer) {
                    let responses = Message::from_vec(&buffer[..length]).map(|question| respond(&question));
                    let mut bytes = responses.iter().flatten().flat_map(Message::to_vec);
                    if bytes.any(|bytes| own.send_to(&bytes, client).is_err()) {
                        return;
                    }
                }
            });
            Ok((socket, thread))
        };
        host.addresses.iter().map(serve).collect::<io::Result<_>>().map(Self)
    }
}

impl Drop for Nameserver {
    fn drop(&mut self) {
        for (socket, thread) in self.0.drain(..) {
            _ = SockRef::from(&socket).shutdown(std::net::Shutdown::Read);
            _ = thread.join();
        }
    }
}

/// For the IPv4 addresses of a name, or its IPv6 ones.
pub fn question(id: u16, name: &str, is_ipv6: bool) -> io::Result<Message> {
    let kind = if is_ipv6 { RecordType::AAAA } else { RecordType::A };
    let mut message = Message::new(id, MessageType::Query, OpCode::Query);
    message.add_query(Query::query(Name::from_ascii(name).map_err(|_| io::ErrorKind::InvalidInput)?, kind));
    Ok(message)
}

/// Gives the name that was asked for those of the addresses that are of the family asked for.
pub fn response(question: &Message, addresses: impl IntoIterator<Item = IpAddr>, ttl: u32) -> Message {
    let mut response = Message::response(question.id, OpCode::Query);
    response.add_queries(question.queries.clone());
    if let Some(Query { name, query_type, .. }) = question.queries.first() {
        let records =
            addresses.into_iter().map(|address| Record::from_rdata(name.clone(), ttl, RData::from(address)));
        response.add_answers(records.filter(|record| record.record_type() == *query_type));
    }
    response
}

/// Asks once, and returns the addresses of the first response that has the question's id.
pub fn ask(socket: &UdpSocket, server: IpAddr, question: &Message) -> io::Result<Vec<IpAddr>> {
    let (server, mut buffer) = (SocketAddr::new(server, PORT), [0; 8192]);
    socket.send_to(&question.to_vec().map_err(|_| io::ErrorKind::InvalidInput)?, server)?;
    for _ in 0..1000 {
        let (length, sender) = socket.recv_from(&mut buffer)?;
        let response = Message::from_vec(&buffer[..length]).map_err(|_| io::ErrorKind::InvalidData)?;
        if (sender, response.id) == (server, question.id) {
            return Ok(response.answers.iter().filter_map(|record| record.data.ip_addr()).collect());
        }
    }
    Err(io::Error::other("the responses are all to other questions"))
}
