//! What the kernel can do, and what other programs have put in it.

use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_netfilter::{
    NetfilterProtoFamily,
    nftables::{self as wire, ChainAttribute, ChainMessage, HookNumber, InetHookNumber, NfTablesMessage},
};
use nft::{Action, Comment, Family, Limit, Match, Op, Rule, TableId, Verdict};

use super::{
    attributes::parse,
    batch::{Batches, Ending},
    connection::Nftables,
};
use crate::{
    Error,
    iptables::{self, OtherChain},
    socket::message,
};

const POLICY_DROP: u32 = 0;
const PROBE: TableId = TableId::inet("podfence_probe");

impl Nftables {
    /// Names the kernel modules that are needed and missing. Each is tried in a batch that is
    /// never committed.
    pub fn check_modules(&mut self, rejects: bool, logs: bool) -> Result<(), Error> {
        let mut probes = vec![
            ("nf_tables with the inet family", Rule::new([], Verdict::Accept)),
            ("nft_ct", Rule::new([Match::Established], Verdict::Accept)),
            ("nft_fib_inet", Rule::new([Match::NoReversePath], Verdict::Accept)),
            ("nft_objref", Rule::new([], Verdict::Accept).counter("probe")),
        ];
        probes.extend(rejects.then(|| ("nft_reject_inet", Rule::new([], Action::Reject))));
        if logs {
            probes.push(("nft_log", Rule::new([], Action::Log(0, Comment::new("probe")))));
            probes.push((
                "nft_limit",
                Rule::new([Match::Over(Limit { per_second: 1, burst: 1 })], Verdict::Accept),
            ));
        }
        self.probe(PROBE, probes)
    }

    /// The same for a table of the bridge family.
    pub fn check_bridge_modules(&mut self) -> Result<(), Error> {
        self.probe(
            PROBE.in_bridge(),
            vec![("nf_tables with the bridge family", Rule::new([], Verdict::Accept))],
        )
    }

    /// Whether rules may write to packets. Some kernels forbid that in a user namespace.
    pub fn can_mangle(&mut self) -> Result<bool, Error> {
        match self.probe(PROBE, vec![("payload", Rule::new([], Action::SetSourcePort(1)))]) {
            Err(Error::MissingModules(_)) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn probe(&mut self, table: TableId, probes: Vec<(&'static str, Rule)>) -> Result<(), Error> {
        let mut missing = Vec::new();
        for (module, rule) in probes {
            let mut ops = vec![Op::AddTable, Op::AddChain("probe".into(), None)];
            ops.extend(rule.counter.clone().map(Op::AddCounter));
            ops.push(Op::Rewrite("probe".into(), vec![rule]));
            match (Batches { socket: &mut self.socket, table, ending: Ending::Abort }).send(&ops) {
                Err(Error::Refused { .. }) => missing.push(module),
                other => other?,
            }
        }
        if missing.is_empty() { Ok(()) } else { Err(Error::MissingModules(missing)) }
    }

    /// The chains of every other table, those of legacy iptables' `filter` included.
    pub fn other_chains(&mut self, own: TableId) -> Result<Vec<OtherChain>, Error> {
        let request = NfTablesMessage::GetChain(ChainMessage { attributes: vec![] });
        let request = message(NetfilterProtoFamily::Unspec, 0, request);
        let mut chains = Vec::new();
        let response =
            self.socket.request(request, NLM_F_DUMP, |payload| chains.extend(other_chain(payload)))?;
        // A dump that crossed a commit is good enough for advice.
        match response.check("list the chains") {
            Err(Error::DumpInterrupted) => {}
            other => other?,
        }
        chains.retain(|chain| chain.table != own.to_string());
        for family in Family::ALL {
            chains.extend(iptables::chains(family)?);
        }
        Ok(chains)
    }
}

pub(crate) fn other_chain(payload: &[u8]) -> Option<OtherChain> {
    let (&[family, ..], bytes) = payload.split_first_chunk::<4>()?;
    let family = match family.into() {
        NetfilterProtoFamily::Inet => "inet",
        NetfilterProtoFamily::IPv4 => "ip",
        NetfilterProtoFamily::IPv6 => "ip6",
        _ => return None,
    };
    let forward = wire::Hook::Number(HookNumber::Inet(InetHookNumber::Forward));
    let (mut table, mut name, mut on_forward, mut drops) = (None, None, false, false);
    for attribute in parse(bytes).ok()? {
        match attribute {
            ChainAttribute::Table(text) => table = Some(format!("{family} {text}")),
            ChainAttribute::Name(text) => name = Some(text),
            ChainAttribute::Hook(fields) => on_forward = fields.contains(&forward),
            ChainAttribute::Policy(policy) => drops = policy == POLICY_DROP,
            _ => {}
        }
    }
    Some(OtherChain { table: table?, name: name?, drops_forwarded: on_forward && drops })
}
