//! Packs the steps of a commit into netlink batches, and finds the step that the kernel refuses.

use std::{io, ops::Range, time::SystemTime};

use netlink_packet_core::{NLM_F_ACK, NetlinkBuffer};
use netlink_packet_netfilter::{NetfilterProtoFamily, NetfilterSubsystem, none::ControlMessage};
use nft::{Name, Op, Rule, TableId, Verdict};

use super::{encode, read};
use crate::{
    Error,
    socket::{Netfilter, message},
};

/// The two messages that enclose a batch.
const FRAME: usize = 40;
/// While anyone listens for changes, the kernel holds a page for each rule and element of a batch
/// until its end. This keeps that to tens of megabytes. Only one chain's rules may exceed it.
const USUAL_SIZE: usize = 256 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Commit,
    /// The kernel checks the batch and discards it.
    Abort,
}

pub(crate) struct Batches<'a> {
    pub socket: &'a mut Netfilter,
    pub table: TableId,
    pub ending: Ending,
}

/// Encoded messages that must share a batch.
struct Unit<'a> {
    op: &'a Op,
    bytes: Range<usize>,
    last_message: usize,
    sequences: Vec<u32>,
}

impl Batches<'_> {
    pub fn send(&mut self, ops: &[Op]) -> Result<(), Error> {
        let table = self.table;
        self.send_units(ops.iter().flat_map(|op| encode::units(table, op).map(move |unit| (op, unit))))
    }

    fn send_units<'o>(
        &mut self,
        messages: impl Iterator<Item = (&'o Op, encode::Unit<'o>)>,
    ) -> Result<(), Error> {
        let (mut bytes, mut units) = (Vec::new(), Vec::new());
        for (op, messages) in messages {
            let mut unit = Unit { op, bytes: bytes.len()..0, last_message: 0, sequences: Vec::new() };
            for (message, flags) in messages {
                unit.last_message = bytes.len();
                let message = encode::in_family(self.table.family, message);
                unit.sequences.push(self.socket.encode(message, flags, &mut bytes));
            }
            unit.bytes.end = bytes.len();
            units.push(unit);
        }
        let largest = units.iter().map(|unit| unit.bytes.len()).fold(USUAL_SIZE, usize::max);
        let room = self.socket.reserve(largest + FRAME).saturating_sub(FRAME);
        let mut rest = &units[..];
        while let Some(first) = rest.first() {
            let fitting =
                rest.partition_point(|unit| unit.bytes.end - first.bytes.start <= room.min(USUAL_SIZE));
            let batch;
            (batch, rest) = rest.split_at(fitting.max(1));
            match first.op {
                Op::Rewrite(chain, rules) if first.bytes.len() > room && first.sequences.len() > 2 => {
                    self.rewrite_in_parts(first.op, chain, rules)?;
                }
                _ => self.send_batch(batch, &mut bytes)?,
            }
        }
        Ok(())
    }

    /// A refusal that names no message, such as a lack of memory, has the batch tried in halves.
    fn send_batch(&mut self, units: &[Unit<'_>], bytes: &mut [u8]) -> Result<(), Error> {
        let (Some(first), Some(last)) = (units.first(), units.last()) else { return Ok(()) };
        // Acknowledging every message would overflow the receive buffer.
        let mut closing = NetlinkBuffer::new(&mut bytes[last.last_message..]);
        closing.set_flags(closing.flags() | NLM_F_ACK);

        let subsystem = u8::from(NetfilterSubsystem::NfTables).into();
        let control = |inner: ControlMessage| message(NetfilterProtoFamily::Unspec, subsystem, inner);
        let mut batch = Vec::with_capacity(last.bytes.end - first.bytes.start + FRAME);
        self.socket.encode(control(ControlMessage::BatchBegin), 0, &mut batch);
        batch.extend_from_slice(&bytes[first.bytes.start..last.bytes.end]);
        if self.ending == Ending::Commit {
            self.socket.encode(control(ControlMessage::BatchEnd), 0, &mut batch);
        }
        let (culprit, cause) = match self.socket.send(&batch) {
            Err(cause) => (None, cause),
            Ok(()) => {
                let mut response = self.socket.receive(|_| {})?;
                let Some((sequence, cause)) = response.refusal.take() else {
                    response.check("commit")?;
                    self.socket.batches = self.socket.batches.wrapping_add(1);
                    (self.socket.on_batch)();
                    return Ok(());
                };
                (units.iter().find(|unit| unit.sequences.contains(&sequence)), cause)
            }
        };
        match (culprit, units) {
            (Some(unit), _) | (None, [unit]) => Err(refusal(unit.op, cause)),
            (None, _) if self.ending == Ending::Abort => Err(refusal(last.op, cause)),
            (None, _) => {
                let (front, back) = units.split_at(units.len() / 2);
                self.send_batch(front, bytes)?;
                self.send_batch(back, bytes)
            }
        }
    }

    /// Rewrites a chain whose rules no batch can hold, as in a user namespace. The chain leads to
    /// a finished copy while it is refilled, so a packet meets all the old rules or all the new.
    fn rewrite_in_parts(&mut self, op: &Op, chain: &Name, rules: &[Rule]) -> Result<(), Error> {
        // The copy that a killed agent left may still be in use, so each has a new name.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let copy = Name::from(format!("copy_{:x}", now.as_nanos()));
        let table = self.table;
        let fill = |name: &Name| {
            let name = name.clone();
            rules.iter().map(move |rule| (op, encode::unit([encode::append_rule(table, &name, rule)])))
        };
        self.send(&[Op::AddChain(copy.clone(), None)])?;
        self.send_units(fill(&copy))?;
        self.send(&[Op::Rewrite(chain.clone(), vec![Rule::new([], Verdict::Goto(copy.clone()))])])?;
        let redirect = read::first_handle(self.socket, table, chain)?;
        self.send_units(fill(chain))?;
        self.send_units(
            [(op, encode::unit([encode::delete_rules(table, chain, Some(redirect))]))].into_iter(),
        )?;
        self.send(&[Op::DeleteChain(copy)])
    }
}

fn refusal(op: &Op, cause: io::Error) -> Error {
    Error::Refused { action: op.to_string(), object: op.object().cloned(), cause }
}
