//! Opens many connections at once, and reports what became of each.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, UdpSocket},
    os::fd::{AsFd, AsRawFd, RawFd},
    thread,
    time::{Duration, Instant},
};

use nix::errno::Errno;
use socket2::{Domain, Protocol, SockRef, Socket, Type};

use crate::{Host, Netns, wire};

/// Keeps the open sockets below the usual limit of 1,024.
const WAVE: usize = 300;
/// Above every port that a probe goes to, so that no probe looks like the reply to another.
const FIRST_SOURCE_PORT: u16 = 33_000;
/// How long an awaited probe may take. It covers one lost neighbour solicitation.
const DEADLINE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Service {
    Tcp(u16),
    Udp(u16),
    /// The first two packets of a handshake, through raw sockets.
    Sctp(u16),
    Ping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The answer came back.
    Connected,
    /// The first packet arrived and no answer came back. Only UDP and SCTP can show this.
    Arrived,
    /// The sender was told no.
    Refused,
    Silent,
}

#[derive(Clone, Debug)]
pub struct Probe<'a> {
    pub from: &'a Netns,
    /// Where the packet is listened for.
    pub to: &'a Netns,
    pub source: IpAddr,
    pub destination: IpAddr,
    pub service: Service,
    /// Where it is listened for, if a node translates the port.
    pub target_port: Option<u16>,
    /// The link to send by, for a destination that needs one.
    pub link: Option<&'a str>,
    /// The length of a UDP payload.
    pub size: usize,
}

impl<'a> Probe<'a> {
    /// No answer can come from a group's address.
    pub fn is_answerable(&self) -> bool {
        let broadcast = matches!(self.destination, IpAddr::V4(v4) if v4.octets()[3] == u8::MAX);
        !self.destination.is_multicast() && !broadcast
    }

    /// One probe in each family.
    pub fn both(from: &'a Host, to: &'a Host, service: Service) -> [Self; 2] {
        [0, 1].map(|family| Self {
            from: &from.netns,
            to: &to.netns,
            source: from.addresses[family],
            destination: to.addresses[family],
            service,
            target_port: None,
            link: None,
            size: 4,
        })
    }
}

impl fmt::Display for Probe<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {} {:?}", self.source, self.destination, self.service)
    }
}

/// Makes each probe a connection that conntrack has not seen before.
#[derive(Default)]
pub struct Prober {
    last_tag: u32,
    repeats: HashMap<(IpAddr, Service), u16>,
}

impl Prober {
    /// Waits until each probe that is `awaited` has an outcome, and `grace` longer for the rest.
    pub fn run(
        &mut self,
        probes: &[Probe<'_>],
        awaited: impl Fn(usize) -> bool,
        grace: Duration,
    ) -> io::Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        for wave in probes.chunks(WAVE) {
            let mut servers = listen(wave)?;
            let mut clients = self.send(wave)?;
            let mut arrived = HashSet::new();
            let mut end = Instant::now() + DEADLINE;
            loop {
                let last_round = Instant::now() >= end;
                servers.iter_mut().for_each(|server| server.answer(&mut arrived));
                clients.iter_mut().for_each(Client::poll);
                let settled = |client: &Client| {
                    client.outcome.is_some() || !client.answerable && arrived.contains(&client.tag)
                };
                let mut pending =
                    (outcomes.len()..).zip(&clients).filter(|(_, client)| !settled(client)).peekable();
                if last_round || pending.peek().is_none() {
                    break;
                }
                if !pending.any(|(index, _)| awaited(index)) {
                    end = end.min(Instant::now() + grace);
                }
                thread::sleep(Duration::from_millis(1));
            }
            outcomes.extend(clients.iter().map(|client| match client.outcome {
                Some(Outcome::Connected) => Outcome::Connected,
                _ if arrived.contains(&client.tag) => Outcome::Arrived,
                other => other.unwrap_or(Outcome::Silent),
            }));
        }
        Ok(outcomes)
    }

    fn send(&mut self, wave: &[Probe<'_>]) -> io::Result<Vec<Client>> {
        let mut clients = Vec::new();
        for run in wave.chunk_by(|a, b| key(a.from) == key(b.from)) {
            run[0].from.enter(|| {
                for probe in run {
                    self.last_tag += 1;
                    let repeats = self.repeats.entry((probe.source, probe.service)).or_default();
                    *repeats = (*repeats + 1) % (u16::MAX - FIRST_SOURCE_PORT);
                    let client = Client::send(probe, FIRST_SOURCE_PORT + *repeats, self.last_tag);
                    clients.push(
                        client.map_err(|error| io::Error::new(error.kind(), format!("{probe}: {error}")))?,
                    );
                }
                Ok(())
            })?;
        }
        Ok(clients)
    }
}

fn key(netns: &Netns) -> RawFd {
    netns.as_fd().as_raw_fd()
}

/// A socket for the service, and the port that it takes: none if it is raw.
fn open(service: Service, ipv4: bool, port: u16) -> io::Result<(Socket, u16)> {
    let (kind, protocol, port) = match service {
        Service::Tcp(_) => (Type::STREAM, Protocol::TCP, port),
        Service::Udp(_) => (Type::DGRAM, Protocol::UDP, port),
        Service::Sctp(_) => (Type::RAW, Protocol::SCTP, 0),
        Service::Ping => (Type::RAW, if ipv4 { Protocol::ICMPV4 } else { Protocol::ICMPV6 }, 0),
    };
    let socket =
        Socket::new(if ipv4 { Domain::IPV4 } else { Domain::IPV6 }, kind.nonblocking(), Some(protocol))?;
    socket.set_reuse_address(true)?;
    if !ipv4 && port != 0 {
        socket.set_only_v6(true)?;
    }
    Ok((socket, port))
}

impl Service {
    fn port(self) -> u16 {
        match self {
            Self::Tcp(port) | Self::Udp(port) | Self::Sctp(port) => port,
            Self::Ping => 0,
        }
    }
}

struct Client {
    /// Any socket, in the standard type whose `recv` takes a plain buffer.
    socket: UdpSocket,
    service: Service,
    ipv4: bool,
    tag: u32,
    answerable: bool,
    outcome: Option<Outcome>,
}

impl Client {
    fn send(probe: &Probe<'_>, source_port: u16, tag: u32) -> io::Result<Self> {
        let (service, ipv4) = (probe.service, probe.destination.is_ipv4());
        let (socket, bound_port) = open(service, ipv4, source_port)?;
        socket.bind_device(probe.link.map(str::as_bytes))?;
        socket.set_broadcast(true)?;
        // Closing then resets a connection, which frees its conntrack entry soon.
        socket.set_linger(Some(Duration::ZERO))?;
        socket.bind(&SocketAddr::new(probe.source, bound_port).into())?;
        let port = if bound_port == 0 { 0 } else { service.port() };
        let sent =
            socket.connect(&SocketAddr::new(probe.destination, port).into()).and_then(|()| match service {
                Service::Tcp(_) => Ok(0),
                Service::Udp(_) => {
                    socket.send(&tag.to_be_bytes().into_iter().cycle().take(probe.size).collect::<Vec<_>>())
                }
                Service::Sctp(port) => socket.send(&wire::sctp_init(source_port, port, tag)),
                Service::Ping => socket.send(&wire::echo_request(ipv4, tag)),
            });
        let outcome = match sent.map_err(|error| (error.raw_os_error().map(Errno::from_raw), error)) {
            Ok(_) | Err((Some(Errno::EINPROGRESS), _)) => None,
            Err((Some(Errno::EPERM | Errno::ECONNREFUSED), _)) => Some(Outcome::Refused),
            Err((_, error)) => return Err(error),
        };
        let answerable = probe.is_answerable();
        Ok(Self { socket: socket.into(), service, ipv4, tag, answerable, outcome })
    }

    fn poll(&mut self) {
        let mut buffer = [0; 128];
        while self.outcome.is_none() {
            let answered = match self.socket.recv(&mut buffer) {
                Ok(length) => match self.service {
                    Service::Tcp(_) | Service::Udp(_) => true,
                    Service::Sctp(_) => {
                        wire::is_sctp_reply(wire::transport(self.ipv4, &buffer[..length]), self.tag)
                    }
                    Service::Ping => {
                        wire::is_echo_reply(wire::transport(self.ipv4, &buffer[..length]), self.tag)
                    }
                },
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                    // A raw socket also hears the errors of others between the same addresses.
                    if matches!(self.service, Service::Tcp(_) | Service::Udp(_)) {
                        self.outcome = Some(Outcome::Refused);
                    }
                    return;
                }
                Err(_) if matches!(self.service, Service::Tcp(_)) && self.socket.peer_addr().is_ok() => true,
                Err(_) => return,
            };
            self.outcome = answered.then_some(Outcome::Connected);
        }
    }
}

struct Server {
    socket: UdpSocket,
    service: Service,
    ipv4: bool,
}

/// The kernel answers pings and completes TCP handshakes by itself.
fn listen(wave: &[Probe<'_>]) -> io::Result<Vec<Server>> {
    let mut wanted = BTreeMap::new();
    for probe in wave.iter().filter(|probe| probe.service != Service::Ping) {
        // One raw socket hears every port.
        let service = match (probe.service, probe.target_port) {
            (Service::Sctp(_), _) => Service::Sctp(0),
            (Service::Tcp(_), Some(port)) => Service::Tcp(port),
            (Service::Udp(_), Some(port)) => Service::Udp(port),
            (service, _) => service,
        };
        wanted
            .entry(key(probe.to))
            .or_insert((probe.to, HashSet::new()))
            .1
            .insert((service, probe.destination));
    }
    let mut servers = Vec::new();
    for (netns, services) in wanted.into_values() {
        netns.enter(|| {
            for (service, destination) in services {
                let ipv4 = destination.is_ipv4();
                let (socket, port) = open(service, ipv4, service.port())?;
                let any: IpAddr =
                    if ipv4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
                // Several destinations can share the wildcard address. Among UDP sockets the newest
                // must get everything, since a child between fork and exec keeps the old ones open.
                socket.set_reuse_port(matches!(service, Service::Tcp(_)))?;
                // Answers must come from the address that was asked, if the host has it.
                let bind = |address| socket.bind(&SocketAddr::new(address, port).into());
                bind(destination).or_else(|_| bind(any))?;
                if let Service::Tcp(_) = service {
                    socket.listen(WAVE as i32)?;
                }
                servers.push(Server { socket: socket.into(), service, ipv4 });
            }
            Ok(())
        })?;
    }
    Ok(servers)
}

/// A listener stops at once, even if a child still holds it.
impl Drop for Server {
    fn drop(&mut self) {
        _ = SockRef::from(&self.socket).shutdown(Shutdown::Read);
    }
}

impl Server {
    fn answer(&mut self, arrived: &mut HashSet<u32>) {
        let mut buffer = [0; 16 * 1024];
        while let Ok((length, sender)) = self.socket.recv_from(&mut buffer) {
            let packet = &buffer[..length];
            let answer = match self.service {
                Service::Sctp(_) => wire::sctp_answer(wire::transport(self.ipv4, packet)),
                _ => wire::word(packet, 0).map(|tag| (tag, packet.to_vec())),
            };
            if let Some((tag, answer)) = answer {
                arrived.insert(tag);
                // An answer that cannot be sent shows as `Arrived`.
                _ = self.socket.send_to(&answer, sender);
            }
        }
    }
}
