//! Commits to one nftables table, and reads it back.
//!
//! ```text
//! Op ─► encode ─► batch                Rule ◄─► lower, lift ◄─► Expr ◄─► attributes
//! Table ◄─ read ◄─ dumps            Element ◄─► element ◄─► attributes
//! ```

mod attributes;
mod batch;
mod element;
mod encode;
mod expr;
mod lift;
mod lower;
mod monitor;
pub mod offline;
mod read;
mod state;
mod survey;

use std::collections::BTreeSet;

use netlink_packet_core::NLM_F_ACK;
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterProtoFamily,
    nftables::{GenMessage, NfTablesMessage, TableAttribute, TableMessage},
};
use nft::{Name, Op, Table};
use nix::errno::Errno;

use self::batch::{Batches, Ending};
pub(crate) use self::element::address;
pub use self::{
    monitor::{Edit, Monitor},
    survey::OtherChain,
};
use crate::{Error, netfilter::Netfilter};

const READ_ATTEMPTS: usize = 20;

/// A long-lived connection to one table of the `inet` family. Closing it after a delete makes
/// the kernel wait for a grace period, so it is opened once.
pub struct Nftables {
    socket: Netfilter,
    table: String,
}

/// The table as the kernel holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    pub table: Table,
    /// Someone has switched its hooks off.
    pub dormant: bool,
}

impl Nftables {
    /// Fails unless this process may use nftables.
    pub fn open(table: &str) -> Result<Self, Error> {
        let mut socket = Netfilter::open()?;
        let probe = inet(NfTablesMessage::GetGen(GenMessage { attributes: Vec::new() }));
        match socket
            .request(probe, NLM_F_ACK, |_, _| {})?
            .check(|_| "use nftables (it needs nf_tables)".into())
        {
            Ok(()) => Ok(Self { socket, table: table.into() }),
            Err(error) if error.is_refusal(Errno::EPERM) => Err(Error::Permission),
            Err(error) => Err(error),
        }
    }

    /// Applies the steps as one transaction, or as several if they are large. After an
    /// error, only [`Nftables::read`] can tell what the table holds.
    pub fn commit(&mut self, ops: &[Op]) -> Result<(), Error> {
        self.commit_to(&self.table.clone(), ops)
    }

    pub fn commit_to(&mut self, table: &str, ops: &[Op]) -> Result<(), Error> {
        Batches { socket: &mut self.socket, table, ending: Ending::Commit }.send(ops)
    }

    pub fn exists(&mut self, table: &str) -> Result<bool, Error> {
        let request = inet(NfTablesMessage::GetTable(TableMessage {
            attributes: vec![TableAttribute::Name(table.into())],
        }));
        match self.socket.request(request, NLM_F_ACK, |_, _| {})?.check(|_| "look the table up".into()) {
            Err(error) if error.is_missing_object() => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Reads the whole table, or `None` if there is none.
    pub fn read(&mut self) -> Result<Option<Found>, Error> {
        self.read_from(&self.table.clone(), &Table::default())
    }

    /// The table, given that it equals `known` outside the contents of these chains and sets.
    pub fn read_parts(&mut self, known: &Table, parts: &BTreeSet<Name>) -> Result<Found, Error> {
        Ok(Found { table: read::parts(&mut self.socket, &self.table, known, parts)?, dormant: false })
    }

    /// `likely` makes the read faster where it is right, and changes no result.
    pub fn read_from(&mut self, table: &str, likely: &Table) -> Result<Option<Found>, Error> {
        for _ in 0..READ_ATTEMPTS {
            match read::table(&mut self.socket, table, likely) {
                Err(Error::Unsteady) => {}
                // Something that one dump listed was gone by the next.
                Err(error) if error.is_missing_object() => {}
                result => return result,
            }
        }
        Err(Error::Unsteady)
    }
}

fn inet(message: NfTablesMessage) -> NetfilterMessage {
    NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::Inet, 0, 0), message)
}
