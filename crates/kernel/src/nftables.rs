//! Commits to one nftables table, and reads it back.
//!
//! ```text
//! Op ─► encode ─► messages          Rule ◄─► lower, lift ◄─► Expr ◄─► attributes
//! Table ◄─ read ◄─ dumps            Element ◄─► element ◄─► attributes
//! ```

mod element;
mod encode;
mod expr;
mod lift;
mod lower;
mod read;
mod survey;

use std::ops::Range;

use netlink_packet_core::{NLM_F_ACK, NetlinkBuffer};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterProtoFamily, NetfilterSubsystem,
    nftables::{GenMessage, NfTablesMessage},
    none::ControlMessage,
};
use nft::{Op, Table};
use nix::errno::Errno;

pub use self::survey::OtherChain;
use crate::{Error, netfilter::Netfilter};

/// The two messages that enclose a batch.
const BATCH_FRAME: usize = 40;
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Commit,
    /// The kernel checks the batch and discards it.
    Abort,
}

/// Messages that must share a batch.
struct Unit<'a> {
    op: &'a Op,
    bytes: Range<usize>,
    last_message: usize,
    sequences: Vec<u32>,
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

    /// Applies the steps as one transaction, or as few as the send buffer allows. After an
    /// error, only [`Nftables::read`] can tell what the table holds.
    pub fn commit(&mut self, ops: &[Op]) -> Result<(), Error> {
        self.send(&self.table.clone(), ops, Ending::Commit)
    }

    fn send(&mut self, table: &str, ops: &[Op], ending: Ending) -> Result<(), Error> {
        let mut bytes = Vec::new();
        let mut units = Vec::new();
        for op in ops {
            for messages in encode::units(table, op) {
                let mut unit = Unit { op, bytes: bytes.len()..0, last_message: 0, sequences: Vec::new() };
                for (message, flags) in messages {
                    unit.last_message = bytes.len();
                    unit.sequences.push(self.socket.encode(inet(message), flags, &mut bytes));
                }
                unit.bytes.end = bytes.len();
                units.push(unit);
            }
        }
        let room = self.socket.reserve(bytes.len() + BATCH_FRAME).saturating_sub(BATCH_FRAME);
        let mut rest = &units[..];
        while let Some(first) = rest.first() {
            let fitting = rest.partition_point(|unit| unit.bytes.end - first.bytes.start <= room);
            let batch;
            (batch, rest) = rest.split_at(fitting.max(1));
            self.send_batch(batch, &mut bytes, ending)?;
        }
        Ok(())
    }

    fn send_batch(&mut self, units: &[Unit<'_>], bytes: &mut [u8], ending: Ending) -> Result<(), Error> {
        let (Some(first), Some(last)) = (units.first(), units.last()) else { return Ok(()) };
        // Acknowledging every message would overflow the receive buffer.
        let mut closing = NetlinkBuffer::new(&mut bytes[last.last_message..]);
        closing.set_flags(closing.flags() | NLM_F_ACK);

        let control = |message: ControlMessage| {
            let subsystem = u8::from(NetfilterSubsystem::NfTables).into();
            NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, subsystem), message)
        };
        let mut batch = Vec::with_capacity(last.bytes.end - first.bytes.start + BATCH_FRAME);
        self.socket.encode(control(ControlMessage::BatchBegin), 0, &mut batch);
        batch.extend_from_slice(&bytes[first.bytes.start..last.bytes.end]);
        if ending == Ending::Commit {
            self.socket.encode(control(ControlMessage::BatchEnd), 0, &mut batch);
        }
        self.socket.exchange(&batch, |_, _| {})?.check(|sequence| {
            let culprit = units.iter().find(|unit| unit.sequences.contains(&sequence));
            culprit.map_or_else(|| "commit a batch".into(), |unit| unit.op.describe())
        })
    }

    /// Reads the whole table, or `None` if there is none.
    pub fn read(&mut self) -> Result<Option<Found>, Error> {
        for _ in 0..READ_ATTEMPTS {
            match read::table(&mut self.socket, &self.table) {
                Err(Error::Unsteady) => {}
                // Something that one dump listed was gone by the next.
                Err(error) if error.is_refusal(Errno::ENOENT) => {}
                result => return result,
            }
        }
        Err(Error::Unsteady)
    }
}

fn inet(message: NfTablesMessage) -> NetfilterMessage {
    NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::Inet, 0, 0), message)
}
