//! TCP connections and SCTP associations between real sockets, with both endpoints in hand.

use std::{
    fmt,
    io::{self, ErrorKind, Read, Write},
    net::SocketAddr,
    time::Duration,
};

use netns::Host;
use podfence_e2e::eventually;
use socket2::{Domain, Protocol, Socket, Type};

/// How long to wait for what must come, and for what must not.
const DEADLINE: Duration = Duration::from_secs(4);
const GRACE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Path<'a> {
    protocol: Protocol,
    from: &'a Host,
    to: &'a Host,
    listening: SocketAddr,
    dialled: SocketAddr,
}

impl<'a> Path<'a> {
    /// One path in each family.
    pub fn both(protocol: Protocol, from: &'a Host, to: &'a Host, port: u16) -> [Self; 2] {
        let addresses = to.addresses.map(|address| SocketAddr::new(address, port));
        addresses.map(|address| Self { protocol, from, to, listening: address, dialled: address })
    }

    /// The same endpoints, with the client dialling a Service.
    pub fn through(self, service: &Host, port: u16) -> Self {
        Self { dialled: SocketAddr::new(service.addresses[self.family()], port), ..self }
    }

    #[track_caller]
    pub fn open(self) -> Connection<'a> {
        self.connect(DEADLINE).unwrap_or_else(|error| panic!("{self}: {error}"))
    }

    #[track_caller]
    pub fn expect_dropped(self) {
        let error = self.connect(GRACE).err().map(|error| error.kind());
        assert_eq!(error, Some(ErrorKind::TimedOut), "{self}");
    }

    fn family(&self) -> usize {
        self.listening.is_ipv6().into()
    }

    fn bind(&self, host: &Host, address: SocketAddr) -> Socket {
        let open = || Socket::new(Domain::for_address(address), Type::STREAM, Some(self.protocol));
        let socket = host.netns.enter(open).expect("the kernel must have sockets of this protocol");
        socket.set_reuse_address(true).unwrap();
        // Closing then leaves nothing behind that goes on sending.
        socket.set_linger(Some(Duration::ZERO)).unwrap();
        socket.bind(&address.into()).unwrap();
        socket
    }

    fn connect(self, limit: Duration) -> io::Result<Connection<'a>> {
        let listener = self.bind(self.to, self.listening);
        listener.listen(1).and(listener.set_read_timeout(Some(DEADLINE))).unwrap();
        let client = self.bind(self.from, SocketAddr::new(self.from.addresses[self.family()], 0));
        client.connect_timeout(&self.dialled.into(), limit)?;
        Ok(Connection { path: self, sockets: [client, listener.accept()?.0] })
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = self.from.addresses[self.family()];
        write!(f, "{:?} {source} -> {} at {}", self.protocol, self.listening, self.dialled)
    }
}

pub struct Connection<'a> {
    path: Path<'a>,
    sockets: [Socket; 2],
}

impl Connection<'_> {
    #[track_caller]
    pub fn expect_data(&self) {
        assert_eq!(self.exchange(DEADLINE), [true; 2], "{}", self.path);
    }

    /// Waits until data passes in neither direction, and asserts that it stays so.
    #[track_caller]
    pub fn await_cut(&self) {
        eventually(|| match self.exchange(GRACE) {
            [false, false] => Ok(()),
            arrived => Err(format!("{} still carries data: {arrived:?}", self.path)),
        });
        assert_eq!(self.exchange(GRACE), [false; 2], "{}", self.path);
    }

    /// Sends from each end, and says whether the message reached the other.
    fn exchange(&self, limit: Duration) -> [bool; 2] {
        const MESSAGE: [u8; 4] = *b"data";
        [0, 1].map(|end| {
            let (mut sender, mut receiver, mut buffer) = (&self.sockets[end], &self.sockets[1 - end], [0; 4]);
            sender.write_all(&MESSAGE).and(receiver.set_read_timeout(Some(limit))).unwrap();
            match receiver.read_exact(&mut buffer) {
                Ok(()) => assert_eq!(buffer, MESSAGE),
                Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock, "{}", self.path),
            }
            buffer == MESSAGE
        })
    }
}
