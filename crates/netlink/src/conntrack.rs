//! Walks the tracked connections, and marks or deletes them: see `nfnetlink_conntrack.h`.

mod events;
mod filter;
mod flow;
mod offload;

use std::{collections::HashSet, net::IpAddr};

use netlink_packet_core::NLM_F_ACK;
use netlink_packet_netfilter::{NetfilterProtoFamily::Unspec, conntrack::ConntrackMessage};
use nft::{Family, Side};
use nix::errno::Errno;

pub use self::{
    events::NewFlows,
    filter::Filter,
    flow::{End, Flow},
};
use self::{
    filter::Sizes,
    flow::{ID, MARK, MARK_MASK, field, request},
};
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
    sizes: Sizes,
    /// Whether the kernel's filter for an IPv6 address works, once that is known. In Linux 5.10 and 6.1 it
    /// selects every flow but those that have the address.
    filters_ipv6: Option<bool>,
    /// The source of a recent IPv6 flow, to try that with.
    ipv6_source: Option<IpAddr>,
}

impl Conntrack {
    pub fn open() -> Result<Self, Error> {
        let mut dumps = Netfilter::open()?;
        let probe = ConntrackMessage::Other { message_type: GET_STATISTICS, attributes: Vec::new() };
        dumps.execute(message(Unspec, 0, probe), "list connections (it needs nf_conntrack_netlink)")?;
        let (sizes, filters_ipv6, ipv6_source) = Default::default();
        Ok(Self { dumps, edits: Netfilter::open()?, sizes, filters_ipv6, ipv6_source })
    }

    /// The cheapest dumps that together show every flow which has one of the ends, or the mark.
    pub fn filters(&mut self, ends: &HashSet<End>, mark: Option<u32>) -> Result<Vec<Filter>, Error> {
        let would_help = self.sizes.is_large(Family::V6) && ends.iter().any(|(_, address)| address.is_ipv6());
        if let Some(source) = self.ipv6_source.take_if(|_| would_help && self.filters_ipv6.is_none()) {
            // It stays unknown if nothing comes, since that flow may have ended.
            let mut works = None;
            self.scan(Filter::End((Side::Source, source)), |flows| {
                flows.iter().for_each(|flow| *works.get_or_insert(true) &= flow.source == source);
                Vec::new()
            })?;
            self.filters_ipv6 = works;
        }
        Ok(self.sizes.cheapest(ends, mark, would_help && self.filters_ipv6 == Some(true)))
    }

    /// Shows `decide` the flows, a few at a time, and updates those before it reads on. `decide`
    /// answers with one entry for each flow.
    pub fn scan(
        &mut self,
        filter: Filter,
        mut decide: impl FnMut(&[Flow]) -> Vec<Option<FlowUpdate>>,
    ) -> Result<(), Error> {
        let is_unknown =
            |error: &Error| error.is_refusal(Errno::EINVAL) || error.is_refusal(Errno::EOPNOTSUPP);
        match self.dump(filter, &mut decide) {
            Err(error) if filter != Filter::All && is_unknown(&error) => self.dump(Filter::All, &mut decide),
            outcome => outcome,
        }
    }

    fn dump(
        &mut self,
        filter: Filter,
        decide: &mut impl FnMut(&[Flow]) -> Vec<Option<FlowUpdate>>,
    ) -> Result<(), Error> {
        let Self { dumps, edits, sizes, ipv6_source, .. } = self;
        let (mut flows, mut outcome, mut seen) = (Vec::with_capacity(CHUNK), Ok(()), Sizes::default());
        let mut flush = |flows: &mut Vec<Flow>| {
            flows.iter().for_each(|flow| seen.0[Family::of(flow.source) as usize] += 1);
            *ipv6_source = flows.iter().map(|flow| flow.source).find(IpAddr::is_ipv6).or(*ipv6_source);
            let updates = decide(flows);
            let updated = update_flows(edits, flows.drain(..).zip(updates));
            if outcome.is_ok() {
                outcome = updated;
            }
        };
        let (get, attributes) = filter.request();
        let response = dumps.dump(get, &attributes, |payload| {
            flows.extend(Flow::parse(payload));
            if flows.len() == CHUNK {
                flush(&mut flows);
            }
        })?;
        flush(&mut flows);
        match filter {
            Filter::All => *sizes = seen,
            Filter::Family(family) => sizes.0[family as usize] = seen.0[family as usize],
            Filter::End(_) | Filter::Mark(_) => {}
        }
        response.check("list connections").and(outcome)
    }

    /// The same for those of these flows that are still tracked, as they are now. It takes no dump.
    pub fn look_up(
        &mut self,
        flows: &[Flow],
        mut decide: impl FnMut(&[Flow]) -> Vec<Option<FlowUpdate>>,
    ) -> Result<(), Error> {
        for chunk in flows.chunks(CHUNK) {
            let mut found = Vec::new();
            for flow in chunk {
                let get = request(ConntrackMessage::Get, flow, &flow.tuple, Vec::new());
                let response =
                    self.dumps.request(get, NLM_F_ACK, |payload| found.extend(Flow::parse(payload)))?;
                match response.check("look a connection up") {
                    Err(error) if error.is_missing_object() => {}
                    outcome => outcome?,
                }
            }
            let updates = decide(&found);
            update_flows(&mut self.edits, found.into_iter().zip(updates))?;
        }
        Ok(())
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
