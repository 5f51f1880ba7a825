//! The requests that commit to a table and read it back.

use std::{collections::BTreeSet, io, sync::Arc};

use netlink_packet_core::NLM_F_ACK;
use netlink_packet_netfilter::nftables::{
    GenMessage, NfTablesMessage, SetAttribute, SetMessage, TableAttribute, TableMessage,
};
use netlink_sys::Socket;
use nft::{Name, Op, Table, TableFamily, TableId};
use nix::errno::Errno;

use super::{
    batch::{Batches, Ending},
    encode::in_family,
    read::{self, Found, READ_ATTEMPTS},
};
use crate::{
    Error,
    socket::{Netfilter, number},
};

const GENERATION_ID: u16 = 1;
/// In rules and elements.
const LARGE_TABLE: usize = 2000;

/// A long-lived connection. Closing it after a delete makes the kernel wait for a grace period, so
/// it is opened once.
pub struct Nftables {
    pub(super) socket: Netfilter,
    pub(super) monitor: Option<Arc<Socket>>,
    pub(super) has_unheard_commits: bool,
}

impl Nftables {
    /// Fails unless this process may use nftables.
    pub fn open() -> Result<Self, Error> {
        let mut nftables = Self { socket: Netfilter::open()?, monitor: None, has_unheard_commits: false };
        match nftables.generation() {
            Err(error) if error.is_refusal(Errno::EPERM) => Err(Error::Permission),
            outcome => outcome.map(|_| nftables).map_err(|error| error.or_missing("nf_tables")),
        }
    }

    /// Each commit that changes any table adds one to it.
    pub(super) fn generation(&mut self) -> Result<u32, Error> {
        let request =
            in_family(TableFamily::Inet, NfTablesMessage::GetGen(GenMessage { attributes: Vec::new() }));
        let mut id = None;
        let read =
            |payload: &[u8]| id = payload.get(4..).and_then(|attributes| number(attributes, GENERATION_ID));
        self.socket.request(request, NLM_F_ACK, read)?.check("use nftables")?;
        Ok(u32::from_be_bytes(id.ok_or_else(|| io::Error::other("the kernel gave no generation"))?))
    }

    /// Has a function called after each batch that the kernel accepts.
    pub fn on_batch(&mut self, observer: impl Fn() + Send + Sync + 'static) {
        self.socket.on_batch = Box::new(observer);
    }

    /// Applies the steps as one transaction, or as several if they are large. After an
    /// error, only [`Nftables::read`] can tell what the table holds.
    pub fn commit(&mut self, table: TableId, ops: &[Op]) -> Result<(), Error> {
        let is_large = || ops.iter().map(Op::size).sum::<usize>() > LARGE_TABLE;
        match self.monitor.clone().filter(|_| ops.first() == Some(&Op::AddTable) && is_large()) {
            Some(monitor) => self.build(&monitor, table, ops),
            None => self.send(table, ops),
        }
    }

    pub(super) fn send(&mut self, table: TableId, ops: &[Op]) -> Result<(), Error> {
        Batches { socket: &mut self.socket, table, ending: Ending::Commit }.send(ops)
    }

    pub fn exists(&mut self, table: TableId) -> Result<bool, Error> {
        let attributes = vec![TableAttribute::Name(table.name.into())];
        self.finds(table, NfTablesMessage::GetTable(TableMessage { attributes }))
    }

    pub fn has_set(&mut self, table: TableId, set: &str) -> Result<bool, Error> {
        let attributes = vec![SetAttribute::Table(table.name.into()), SetAttribute::Name(set.into())];
        self.finds(table, NfTablesMessage::GetSet(SetMessage { attributes }))
    }

    fn finds(&mut self, table: TableId, request: NfTablesMessage) -> Result<bool, Error> {
        match self.socket.execute(in_family(table.family, request), "look the table up") {
            Err(error) if error.is_missing_object() => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Reads a whole table, or `None` if there is none.
    pub fn read(&mut self, table: TableId) -> Result<Option<Found>, Error> {
        self.read_like(table, &Table::default())
    }

    /// `likely` makes the read faster where it is right, and changes no result.
    pub fn read_like(&mut self, table: TableId, likely: &Table) -> Result<Option<Found>, Error> {
        for _ in 0..READ_ATTEMPTS {
            match read::table(&mut self.socket, table, likely) {
                Err(Error::DumpInterrupted) => {}
                // Something that one dump listed was gone by the next.
                Err(error) if error.is_missing_object() => {}
                result => return result,
            }
        }
        Err(Error::DumpInterrupted)
    }

    /// Reads which chains, sets and counters a table has, and nothing of what is in them.
    pub fn read_outline(&mut self, table: TableId) -> Result<Option<Found>, Error> {
        read::outline(&mut self.socket, table)
    }

    /// The table, given that it equals `known` outside the contents of these chains and sets.
    pub fn read_parts(
        &mut self,
        table: TableId,
        known: &Table,
        parts: &BTreeSet<Name>,
    ) -> Result<Found, Error> {
        Ok(Found { table: read::parts(&mut self.socket, table, known, parts)?, dormant: false })
    }
}
