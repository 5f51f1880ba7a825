//! A connection that stays open while policies change.

use std::{
    net::{SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::fd::OwnedFd,
    thread,
    time::Duration,
};

use netns::{Host, Service};

use crate::{eventually, traffic::bind};

/// A packet that is let through has arrived long before this.
const GRACE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
pub enum Speaker {
    Client,
    Server,
}

pub struct Connection {
    /// The client's socket and the server's, of either protocol.
    sockets: [UdpSocket; 2],
    name: String,
    last_word: u8,
}

impl Connection {
    /// One in each family.
    pub fn both(client: &Host, server: &Host, service: Service) -> [Self; 2] {
        Self::through(client, server, server, service)
    }

    /// The client asks for `front`'s addresses, which lead to the server.
    pub fn through(client: &Host, front: &Host, server: &Host, service: Service) -> [Self; 2] {
        [0, 1].map(|family| {
            let (asked, real) = (front.addresses[family], server.addresses[family]);
            let sockets = match service {
                Service::Tcp(port) => {
                    // A process that another test has just forked may still hold the last listener.
                    let listener = eventually(|| server.netns.enter(|| TcpListener::bind((real, port))));
                    let connect =
                        || TcpStream::connect_timeout(&SocketAddr::new(asked, port), Duration::from_secs(30));
                    [client.netns.enter(connect).unwrap(), listener.accept().unwrap().0].map(|stream| {
                        stream.set_nodelay(true).and(stream.set_nonblocking(true)).unwrap();
                        OwnedFd::from(stream).into()
                    })
                }
                Service::Udp(port) => {
                    let sockets = [bind(client, client.addresses[family], 0), bind(server, real, port)];
                    sockets[0].connect((asked, port)).and_then(|()| sockets[0].send(&[0])).unwrap();
                    sockets[1].connect(eventually(|| sockets[1].recv_from(&mut [0])).1).unwrap();
                    sockets
                }
                other => panic!("{other:?} has no connections here"),
            };
            let name = format!("{} -> {asked} {service:?}", client.addresses[family]);
            let mut connection = Self { sockets, name, last_word: 0 };
            connection.await_open();
            connection
        })
    }

    /// Whether a byte that one side sends now reaches the other.
    pub fn carries(&mut self, speaker: Speaker) -> bool {
        self.last_word = self.last_word.wrapping_add(1);
        _ = self.sockets[speaker as usize].send(&[self.last_word]);
        let (listener, mut buffer) = (&self.sockets[1 - speaker as usize], [0; 256]);
        for _ in 0..GRACE.as_millis() {
            while let Ok(length @ 1..) = listener.recv(&mut buffer) {
                if buffer[length - 1] == self.last_word {
                    return true;
                }
            }
            thread::sleep(Duration::from_millis(1));
        }
        false
    }

    /// Waits until both sides are heard, the server first.
    #[track_caller]
    pub fn await_open(&mut self) {
        for speaker in [Speaker::Server, Speaker::Client] {
            eventually(|| {
                self.carries(speaker).then_some(()).ok_or(format!("{} is cut for the {speaker:?}", self.name))
            });
        }
    }

    /// Asserts that both sides are heard at their first try, the server first.
    #[track_caller]
    pub fn expect_open(&mut self) {
        for speaker in [Speaker::Server, Speaker::Client] {
            assert!(self.carries(speaker), "{} is cut for the {speaker:?}", self.name);
        }
    }

    /// Asserts that neither side is heard.
    #[track_caller]
    pub fn expect_cut(&mut self, first: Speaker) {
        for speaker in [first, Speaker::Server, Speaker::Client] {
            assert!(!self.carries(speaker), "{} is open for the {speaker:?}", self.name);
        }
    }
}
