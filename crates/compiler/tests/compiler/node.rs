//! An engine, a compiler, and the table that their commits add up to.

use engine::Engine;
use fixtures::NODES;
pub use fixtures::random::packet;
use nft::{Op, Table};
use podfence_compiler::{Commit, Compiler, Settings};
use policy::{Cluster, Event};

pub struct Node {
    pub engine: Engine,
    pub compiler: Compiler,
    pub cluster: Cluster,
    pub table: Table,
}

impl Node {
    pub fn new(cluster: &Cluster) -> Self {
        Self::with(Settings::default(), cluster)
    }

    pub fn with(settings: Settings, cluster: &Cluster) -> Self {
        let (engine, compiler) = (settings.engine(NODES[0].into()), Compiler::new(settings));
        let mut node = Self { engine, compiler, cluster: Cluster::default(), table: Table::default() };
        node.go_to(cluster);
        node
    }

    pub fn go_to(&mut self, cluster: &Cluster) -> Vec<Commit> {
        self.apply(cluster.since(&self.cluster))
    }

    pub fn apply(&mut self, events: Vec<Event>) -> Vec<Commit> {
        self.commit(events, false)
    }

    /// Takes the events that lead to a state, and commits one slice.
    pub fn step_to(&mut self, cluster: &Cluster) -> Vec<Commit> {
        self.commit(cluster.since(&self.cluster), true)
    }

    /// Commits slices until all is in force, and returns their plans.
    pub fn finish(&mut self) -> Vec<Vec<Commit>> {
        let plans = (0..1_000).map_while(|_| self.is_busy().then(|| self.commit(vec![], true)));
        let plans = plans.collect();
        assert!(!self.is_busy());
        plans
    }

    fn is_busy(&self) -> bool {
        self.engine.is_busy() || self.compiler.is_busy()
    }

    pub fn suspended(&self) -> Vec<String> {
        self.engine.suspensions().map(|(id, _)| id.to_string()).collect()
    }

    fn commit(&mut self, events: Vec<Event>, in_slices: bool) -> Vec<Commit> {
        for event in events {
            self.cluster.apply(event.clone());
            self.engine.apply(event);
        }
        match in_slices {
            true => self.compiler.apply_slice(self.engine.next_changes()),
            false => self.compiler.apply(self.engine.changes()),
        }
        let commits = self.compiler.desired.plan();
        commits.iter().flat_map(|commit| &commit.ops).for_each(|op| perform(&mut self.table, op));
        assert_eq!(&self.table, self.compiler.table());
        let (size, Table { chains, sets, .. }) = (self.compiler.desired.size(), &self.table);
        assert_eq!(size.rules, chains.values().map(|chain| chain.rules.len()).sum::<usize>());
        assert_eq!(size.elements, sets.values().map(|set| set.elements.len()).sum::<usize>());
        assert_eq!(size.policy_chains, chains.keys().filter(|name| name.contains('/')).count());
        commits
    }
}

/// Panics at a step that adds what is there or removes what is not.
pub fn perform(table: &mut Table, op: &Op) {
    assert!(table.apply(op.clone()), "{op:?}");
}
