//! Follows other programs' commits to some tables.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
    thread,
    time::Duration,
};

use netlink_sys::{Socket, protocols::NETLINK_NETFILTER};
use nft::{Name, Op, TableId};
use nix::{
    errno::Errno,
    libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, MSG_DONTWAIT, NFNLGRP_NFTABLES},
};
use socket2::{SockFilter, SockRef};

use super::{
    connection::Nftables,
    encode::family_of,
    read::{belongs_to, name},
};
use crate::{
    Error,
    socket::{self, RECEIVE_BUFFER, attribute},
};

const GROUP: u32 = NFNLGRP_NFTABLES.cast_unsigned();
/// The last message of every commit.
const NEW_GENERATION: u16 = 10 << 8 | 15;
/// The messages about a new or a deleted rule or element.
const CONTENTS: [u16; 4] = [10 << 8 | 6, 10 << 8 | 8, 10 << 8 | 12, 10 << 8 | 14];
const PROCESS_ID: u16 = 2;
const PROCESS_NAME: u16 = 3;
/// Where a netlink header holds the port of the socket that caused it.
const PORT_OFFSET: u32 = 12;
/// Room for another program's commit of some ten thousand rules. It is used only meanwhile.
const QUEUE: usize = 8 << 20;

pub struct Monitor {
    socket: Arc<Socket>,
    buffer: Vec<u8>,
    commits: Commits,
}

/// For each table that a commit has changed, the chains and sets whose rules and elements it changed,
/// unless it changed more than that.
type Touched = BTreeMap<TableId, Option<BTreeSet<Name>>>;

/// A reason to read tables back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// The process id is that of the node's first PID namespace.
    By { program: String, process: u32, tables: Touched },
    /// More has changed in the ruleset than the socket could queue, or it was not listening.
    Overflow,
}

impl Nftables {
    /// Listens for commits to these tables by any other socket.
    pub fn monitor(&mut self, tables: Vec<TableId>) -> Result<Monitor, Error> {
        let mut socket = Socket::new(NETLINK_NETFILTER).map_err(Error::NoNetfilter)?;
        socket.bind_auto()?;
        // All the messages of a datagram are from one commit. The filter reads words big-endian.
        let own_port = u32::from_be_bytes(self.socket.port().to_ne_bytes());
        let step = |code: u32, if_false, operand| SockFilter::new(code as u16, 0, if_false, operand);
        SockRef::from(&socket).attach_filter(&[
            step(BPF_LD | BPF_W | BPF_ABS, 0, PORT_OFFSET),
            step(BPF_JMP | BPF_JEQ | BPF_K, 1, own_port),
            step(BPF_RET | BPF_K, 0, 0),
            step(BPF_RET | BPF_K, 0, u32::MAX),
        ])?;
        socket::enlarge_queue(&socket, QUEUE);
        socket.add_membership(GROUP)?;
        let socket = self.monitor.insert(socket.into()).clone();
        Ok(Monitor { socket, buffer: Vec::with_capacity(RECEIVE_BUFFER), commits: Commits::new(tables) })
    }

    /// Whether another program may have made a commit that the monitor did not hear, since the last call.
    pub fn take_unheard_commits(&mut self) -> bool {
        // It may have failed to listen again.
        let listens = |monitor: &Arc<Socket>| monitor.add_membership(GROUP).is_ok();
        let has_any = self.has_unheard_commits;
        self.has_unheard_commits = has_any && !self.monitor.as_ref().is_some_and(listens);
        has_any
    }

    /// Makes a large table from nothing. While anyone listens, the kernel writes a page for each rule and element, which
    /// takes longer than the commit. So the monitor does not, and the generation shows whether it has missed anything.
    pub(super) fn build(&mut self, monitor: &Socket, table: TableId, ops: &[Op]) -> Result<(), Error> {
        let (before, batches) = (self.generation()?, self.socket.batches);
        // This waits for a commit that has its generation and has not yet sent its messages.
        self.send(table, &ops[..1])?;
        monitor.drop_membership(GROUP)?;
        let outcome = self.send(table, &ops[1..]);
        let after = monitor.add_membership(GROUP).map_err(Error::from).and_then(|()| self.generation());
        let expected = before.wrapping_add(self.socket.batches.wrapping_sub(batches));
        self.has_unheard_commits |= !after.as_ref().is_ok_and(|after| *after == expected);
        outcome.and(after.map(drop))
    }
}

impl Monitor {
    /// Blocks until a table may have been changed.
    pub fn wait(&mut self) -> Edit {
        loop {
            match self.receive(0) {
                Ok(()) => match self.commits.read(&self.buffer) {
                    Ok(None) => {}
                    Ok(Some(edit)) => return edit,
                    Err(_) => return Edit::Overflow,
                },
                Err(error) if error.raw_os_error() == Some(Errno::ENOBUFS as i32) => {
                    // The kernel goes on dropping, and says no more, until the queue is empty.
                    while self.receive(MSG_DONTWAIT).is_ok() {}
                    self.commits.touched.clear();
                    return Edit::Overflow;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // With a socket that has failed, the tables are at least read back often.
                Err(_) => {
                    thread::sleep(Duration::from_secs(1));
                    return Edit::Overflow;
                }
            }
        }
    }

    fn receive(&mut self, flags: i32) -> io::Result<()> {
        self.buffer.clear();
        self.socket.recv(&mut self.buffer, flags).map(drop)
    }
}

/// Follows the messages of commits, looking no further into another table's than its name.
pub(crate) struct Commits {
    tables: Vec<TableId>,
    /// By the commit whose messages are arriving.
    touched: Touched,
}

impl Commits {
    pub fn new(tables: Vec<TableId>) -> Self {
        Self { tables, touched: Touched::new() }
    }

    pub fn read(&mut self, datagram: &[u8]) -> Result<Option<Edit>, Error> {
        let mut edit = None;
        for message in socket::messages(datagram) {
            let message = message?;
            let Some((&[family, ..], attributes)) = message.payload().split_first_chunk::<4>() else {
                continue;
            };
            if message.message_type() != NEW_GENERATION {
                let is_named = |table: &&TableId| {
                    family_of(table.family) == family.into() && belongs_to(attributes, table.name)
                };
                let Some(table) = self.tables.iter().find(is_named) else { continue };
                match self.touched.entry(*table).or_insert(Some(BTreeSet::new())) {
                    Some(parts) if CONTENTS.contains(&message.message_type()) => {
                        _ = parts.insert(name(attributes))
                    }
                    parts => *parts = None,
                }
            } else if !self.touched.is_empty() {
                let program = attribute(attributes, PROCESS_NAME).unwrap_or_default();
                edit = Some(Edit::By {
                    program: socket::text(program),
                    process: socket::number(attributes, PROCESS_ID).map_or(0, u32::from_be_bytes),
                    tables: std::mem::take(&mut self.touched),
                });
            }
        }
        Ok(edit)
    }
}
