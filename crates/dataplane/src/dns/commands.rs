//! The datagrams by which the agent changes the tables' sets: see [`compiler::dns`].

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use compiler::dns::{COMMAND, HOLD_PORT, KNOWN_PORT, RELEASE_PORT, tag, timeouts};
use dns::Opening;
use netlink::TransparentSender;
use nft::{Family, Priority};

#[derive(Default)]
pub(super) struct Commands(TransparentSender);

impl Commands {
    /// Opens an address for the pod that has these. One of another family is left out.
    pub fn open(
        &mut self,
        pod: &[IpAddr],
        Opening { address, pattern, timeout }: &Opening,
    ) -> io::Result<()> {
        let port = timeouts().find(|(_, time)| Some(*time) == *timeout).map_or(KNOWN_PORT, |(port, _)| port);
        let mut own = pod.iter().filter(|own| Family::of(**own) == Family::of(*address));
        own.try_for_each(|own| self.send(*address, SocketAddr::new(*own, port), tag(pattern)))
    }

    /// Has answers held for a moment more, or ends that.
    pub fn hold(&mut self, holds: bool) -> io::Result<()> {
        let (own, port) = (Ipv4Addr::LOCALHOST.into(), if holds { HOLD_PORT } else { RELEASE_PORT });
        self.send(own, SocketAddr::new(own, port), COMMAND)
    }

    fn send(&mut self, source: IpAddr, destination: SocketAddr, priority: Priority) -> io::Result<()> {
        match self.0.send(source, destination, priority, &[]) {
            // The table has dropped it, as it should. If it is not there, its repair opens everything again.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            outcome => outcome,
        }
    }
}
