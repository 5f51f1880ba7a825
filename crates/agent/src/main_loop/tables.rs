//! An engine and a compiler for each table.
//!
//! Audited policies never enter the engine of the enforced table, so they can change no verdict and use up
//! no limit. While there are any, the audit table's engine takes every policy.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter, mem,
    sync::Arc,
    time::{Instant, SystemTime},
};

use compiler::{AUDIT_TABLE, Compiler, DesiredTable, Mode, Settings, TABLE, TableSize, Topology};
use dataplane::Dataplane;
use engine::Engine;
use netlink::{Error, Routes};
use nft::TableId;
use policy::{Event, Id, Name, NamespaceAudits, Sandbox};

use super::timers::Retry;
use crate::snapshot::FlowNames;

pub struct Table {
    id: TableId,
    pub engine: Engine,
    pub compiler: Compiler,
    /// When the policies that the kernel refused get another try.
    refused: Retry,
    /// See [`Tables::hold_for_remote_pods`].
    pub is_held: bool,
}

impl Table {
    fn new(id: TableId, engine: Engine, settings: Settings) -> Self {
        Self { id, engine, compiler: Compiler::new(settings), refused: Retry::slow(), is_held: false }
    }

    /// What the kernel refuses twice is taken out of the table, with the policies that it serves.
    /// Each round suspends at least one more, so the rounds end.
    fn write(&mut self, dataplane: &mut impl Dataplane, now: Instant) -> Result<bool, Error> {
        let mut tried = false;
        loop {
            let error = match dataplane.apply(self.id, Some(&mut self.compiler)) {
                Ok(committed) => {
                    self.refused.reset_if_idle();
                    return Ok(committed);
                }
                Err(error) => error,
            };
            // A conflict is someone else's edit, and no fault of a policy.
            let Some(object) = error.object().filter(|_| !error.is_conflict()) else { return Err(error) };
            if !mem::replace(&mut tried, true) {
                // Only what is in force can be blamed on a policy.
                self.compiler.apply(self.engine.changes());
                continue;
            }
            let blamed = self.compiler.blame(object, &self.engine);
            if blamed.iter().filter(|policy| self.engine.refuse(policy, error.to_string())).count() == 0 {
                return Err(error);
            }
            self.refused.schedule(now);
            self.compiler.apply(self.engine.changes());
        }
    }
}

pub struct Tables {
    pub enforced: Table,
    /// Of that table, at its last commit.
    pub table_size: TableSize,
    audit: Option<Table>,
    pub audited: Arc<BTreeSet<Id>>,
    namespace_audits: NamespaceAudits,
    /// The audit table drops nothing, so its failure is only a warning, and it is not tried again at once.
    audit_error: Option<String>,
    audit_retry: Retry,
    known_as_of: Option<Instant>,
}

impl Tables {
    pub fn new(node: Name, settings: Settings) -> Self {
        let enforced = Table::new(TABLE, settings.engine(node), settings);
        let (table_size, audit, audited, audit_error) = Default::default();
        Self {
            enforced,
            table_size,
            audit,
            audited,
            namespace_audits: NamespaceAudits::default(),
            audit_error,
            audit_retry: Retry::slow(),
            known_as_of: None,
        }
    }

    fn iter(&self) -> impl Iterator<Item = &Table> {
        iter::once(&self.enforced).chain(&self.audit)
    }

    fn iter_mut(&mut self) -> impl Iterator<Item = &mut Table> {
        iter::once(&mut self.enforced).chain(&mut self.audit)
    }

    pub fn apply(&mut self, event: Event) {
        let mut audits = mem::take(&mut self.namespace_audits);
        audits.apply(event, |event| self.apply_settled(event));
        self.namespace_audits = audits;
    }

    fn apply_settled(&mut self, event: Event) {
        let Table { engine, compiler, .. } = &mut self.enforced;
        let enforced = match &event {
            Event::Policy(id, Some(policy)) if policy.audited => {
                Arc::make_mut(&mut self.audited).insert(id.clone());
                self.audit.get_or_insert_with(|| {
                    self.audit_error = None;
                    let settings = compiler.settings().for_audit_table();
                    let engine = engine.fork().with_budget(settings.memory_limit.for_audit_table());
                    let mut table = Table::new(AUDIT_TABLE, engine, settings);
                    table.compiler.set_topology(compiler.topology());
                    table
                });
                Event::Policy(id.clone(), None)
            }
            Event::Policy(id, _) if self.audited.contains(id) => {
                Arc::make_mut(&mut self.audited).remove(id);
                event.clone()
            }
            _ => event.clone(),
        };
        engine.apply(enforced);
        if let Some(audit) = &mut self.audit {
            audit.engine.apply(event);
        }
    }

    pub fn set_sandboxes(&mut self, sandboxes: Vec<Sandbox>) {
        self.iter_mut().for_each(|table| table.engine.set_sandboxes(sandboxes.clone()));
    }

    pub fn set_topology(&mut self, topology: &Topology) {
        self.iter_mut().for_each(|table| table.compiler.set_topology(topology));
    }

    pub fn set_known_until(&mut self, time: SystemTime) {
        self.iter_mut().for_each(|table| table.engine.set_known_until(time));
    }

    pub fn recheck_limits(&mut self) {
        self.iter_mut().for_each(|table| table.engine.recheck_limits());
    }

    /// Holds each table as it is whose rules rest on the pods of other nodes, unless those are known. With a set of peers
    /// still empty, a Deny would deny too little and any other rule too much.
    pub fn hold_for_remote_pods(&mut self, are_known: bool) {
        self.iter_mut().for_each(|table| table.is_held = !are_known && table.engine.needs_remote_pods());
    }

    /// What needs the pods of other nodes, if anything does.
    pub fn need_of_remote_pods(&self, is_paused: bool) -> Option<&'static str> {
        let settings = self.enforced.compiler.settings();
        if self.enforced.engine.needs_remote_pods() {
            Some("a rule or the pod ranges need them")
        } else if !self.audited.is_empty() || settings.mode == Mode::Audit || is_paused {
            Some("audited connections need their names")
        } else {
            (settings.flow_rate == 0).then_some("no flow would show one that is taken for unclaimed")
        }
    }

    /// Whether the next turn has work that no input asks for.
    pub fn is_busy(&self) -> bool {
        // An audit table that the kernel refuses is tried again only from time to time.
        let audit = self.audit.iter().filter(|_| self.audit_error.is_none());
        let mut tables = iter::once(&self.enforced).chain(audit.filter(|audit| !audit.is_held));
        !self.enforced.is_held && tables.any(|table| table.engine.is_busy() || table.compiler.is_busy())
    }

    /// Takes the time before which the engines have had every change, if that has moved on. Returns such a time
    /// once those changes are all in the tables.
    pub fn in_force_as_of(&mut self, known_as_of: Option<Instant>) -> Option<Instant> {
        if known_as_of.is_some() {
            self.known_as_of = known_as_of;
            self.iter_mut().for_each(|table| table.engine.mark());
        }
        let owes = self.iter().any(|table| table.is_held || table.engine.owes());
        self.known_as_of.take_if(|_| !owes)
    }

    /// Brings the desired tables up to date, or nearer to that if a change is large. The first table is
    /// whole, since it takes the place of one that may be.
    ///
    /// `partial` means that the cluster-wide policies are not known.
    pub fn compile(&mut self, partial: bool, now: Instant) {
        if self.audit.take_if(|_| self.audited.is_empty()).is_some() {
            self.audit_error = None;
        }
        self.enforced.compiler.set_partial(partial);
        let is_first = !self.enforced.compiler.desired.has_been_planned();
        for table in self.iter_mut().filter(|table| !table.is_held) {
            if table.refused.is_due(now) {
                table.engine.retry_refused();
            }
            match is_first {
                true => table.compiler.apply(table.engine.changes()),
                false => table.compiler.apply_slice(table.engine.next_changes()),
            }
        }
        self.enforced.compiler.set_audited_dns(self.audit.as_ref().map(|audit| audit.compiler.dns()));
    }

    /// Takes the desired tables to the kernel. `enforced` is told at once whether that table took a commit.
    pub fn write(
        &mut self,
        dataplane: &mut impl Dataplane,
        is_first: bool,
        now: Instant,
        enforced: impl FnOnce(bool),
    ) -> Result<(), Error> {
        // A policy that goes from enforced to audited is recorded before it stops denying.
        if !is_first && self.audit.as_ref().is_some_and(|audit| !audit.compiler.desired.has_been_planned()) {
            self.write_audit(dataplane, now);
        }
        dataplane.label_counters(&self.enforced.engine, &self.enforced.compiler);
        let outcome = self.enforced.write(dataplane, now).inspect(|committed| enforced(*committed));
        if outcome.as_ref().is_ok_and(|committed| *committed || is_first) {
            self.table_size = size_of(&self.enforced.compiler);
        }
        self.write_audit(dataplane, now);
        outcome.map(drop)
    }

    fn write_audit(&mut self, dataplane: &mut impl Dataplane, now: Instant) {
        if self.audit_error.is_some() && !self.audit_retry.is_due(now) {
            return;
        }
        let outcome = match &mut self.audit {
            Some(audit) if audit.is_held => return,
            Some(audit) => audit.write(dataplane, now),
            None => dataplane.apply(AUDIT_TABLE, None),
        };
        self.audit_error = outcome.err().map(|error| error.to_string());
        if self.audit_error.is_some() {
            self.audit_retry.schedule(now)
        } else {
            self.audit_retry.reset_if_idle()
        }
    }

    /// An enforced policy that fails closed only in the audit table hides what the audited ones would deny.
    pub fn audit_warning(&self) -> Option<String> {
        let is_known = |id: &Id| {
            self.audited.contains(id) || self.enforced.engine.suspensions().any(|(own, _)| own == id)
        };
        let hiding =
            self.audit.iter().flat_map(|audit| audit.engine.suspensions()).find(|(id, _)| !is_known(id));
        let cause = self.audit_error.clone().or(hiding.map(|(id, fault)| format!("{id}: {fault}")))?;
        Some(format!("audited policies record nothing or too little: {cause}"))
    }

    pub fn faults(&self) -> BTreeMap<Id, String> {
        let mut faults = self.audit.as_ref().map(|audit| audit.engine.faults()).unwrap_or_default();
        faults.retain(|id, _| self.audited.contains(id));
        faults.extend(self.enforced.engine.faults());
        faults.into_iter().map(|(id, fault)| (id.clone(), fault.into())).collect()
    }

    pub fn flow_names(&self, routes: &Arc<Routes>) -> FlowNames {
        let audit = self.audit.as_ref().map(|audit| audit.engine.view());
        FlowNames { enforced: self.enforced.engine.view(), audit, routes: routes.clone() }
    }
}

fn size_of(Compiler { desired, bridge, .. }: &Compiler) -> TableSize {
    let bridge = bridge.as_ref().map(DesiredTable::size).unwrap_or_default();
    // The bridge table's are copies.
    desired.size() + TableSize { policy_chains: 0, policy_sets: 0, ..bridge }
}
