//! Walks the tracked connections, and marks or deletes them: see `nfnetlink_conntrack.h`.

mod flow;
mod offload;

use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_netfilter::{NetfilterProtoFamily::Unspec, conntrack::ConntrackMessage};
use nix::errno::Errno;

pub use self::flow::Flow;
use self::flow::{ID, MARK, MARK_MASK, field, request};
use crate::{
    Error,
    socket::{Netfilter, message},
};

/// The message that asks for the table's size. It is the cheapest that needs the module.
const GET_STATISTICS: u8 = 5;

/// How many flows are evaluated at once. An error for each still fits the receive buffer.
const CHUNK: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowUpdate {
    /// Sets these bits of the mark, and leaves the others. It takes the flow out of its flowtable too.
    Mark(u32),
    Unmark(u32),
    Delete,
}

pub struct Conntrack {
    dumps: Netfilter,
    /// A socket that is in the middle of a dump can take no other request.
    edits: Netfilter,
}

impl Conntrack {
    pub fn open() -> Result<Self, Error> {
        let mut dumps = Netfilter::open()?;
        let probe = ConntrackMessage::Other { message_type: GET_STATISTICS, attributes: Vec::new() };
        dumps.execute(message(Unspec, 0, probe), "list connections (it needs nf_conntrack_netlink)")?;
        Ok(Self { dumps, edits: Netfilter::open()? })
    }

    /// Shows `decide` every flow, a few at a time, and updates those before it reads on. `decide`
    /// answers with one entry for each flow.
    pub fn scan(&mut self, mut decide: impl FnMut(&[Flow]) -> Vec<Option<FlowUpdate>>) -> Result<(), Error> {
        let Self { dumps, edits } = self;
        let (mut flows, mut outcome) = (Vec::with_capacity(CHUNK), Ok(()));
        let mut flush = |flows: &mut Vec<Flow>| {
            let updates = decide(flows);
            let updated = update_flows(edits, flows.drain(..).zip(updates));
            if outcome.is_ok() {
                outcome = updated;
            }
        };
        let response =
            dumps.request(message(Unspec, 0, ConntrackMessage::Get(Vec::new())), NLM_F_DUMP, |payload| {
                flows.extend(Flow::parse(payload));
                if flows.len() == CHUNK {
                    flush(&mut flows);
                }
            })?;
        flush(&mut flows);
        response.check("list connections").and(outcome)
    }
}

fn update_flows(
    socket: &mut Netfilter,
    flows: impl Iterator<Item = (Flow, Option<FlowUpdate>)>,
) -> Result<(), Error> {
    let (mut bytes, mut offloaded) = (Vec::new(), Vec::new());
    for (mut flow, update) in flows {
        let Some(update) = update else { continue };
        let change = match update {
            FlowUpdate::Mark(bits) if flow.is_offloaded() => {
                offloaded.extend(flow.offload.take().map(|entry| (flow.mark | bits, entry, flow)));
                continue;
            }
            FlowUpdate::Mark(bits) | FlowUpdate::Unmark(bits) => {
                let value = if update == FlowUpdate::Mark(bits) { bits } else { 0 };
                let mark = vec![field(MARK, &value.to_be_bytes()), field(MARK_MASK, &bits.to_be_bytes())];
                request(ConntrackMessage::New, &flow, &flow.tuple, mark)
            }
            FlowUpdate::Delete => {
                if flow.is_offloaded() {
                    offload::expire(socket, &flow, &mut bytes);
                }
                let id = Vec::from_iter(flow.id.map(|id| field(ID, &id)));
                request(ConntrackMessage::Delete, &flow, &flow.tuple, id)
            }
        };
        socket.encode(change, 0, &mut bytes);
    }
    // One that fails must not spare the others.
    let mut outcome = send_changes(socket, &bytes);
    for (mark, entry, flow) in offloaded {
        outcome = outcome.and(offload::replace(socket, &flow, &entry, mark));
    }
    outcome
}

fn send_changes(socket: &mut Netfilter, bytes: &[u8]) -> Result<(), Error> {
    if bytes.is_empty() {
        return Ok(());
    }
    socket.send(bytes)?;
    match socket.receive(|_| {})?.refusal {
        // A flow may end at any time.
        Some((_, cause)) if cause.raw_os_error() != Some(Errno::ENOENT as i32) => {
            Err(Error::Refused { action: "change a tracked connection".into(), object: None, cause })
        }
        _ => Ok(()),
    }
}
