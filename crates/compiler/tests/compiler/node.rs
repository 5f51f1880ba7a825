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
        let (engine, compiler) = (Engine::new(NODES[0].into(), vec![]), Compiler::new(Settings::default()));
        let mut node = Self { engine, compiler, cluster: Cluster::default(), table: Table::default() };
        node.go_to(cluster);
        node
    }

    pub fn go_to(&mut self, cluster: &Cluster) -> Vec<Commit> {
        self.apply(cluster.since(&self.cluster))
    }

    pub fn apply(&mut self, events: Vec<Event>) -> Vec<Commit> {
        for event in events {
            self.cluster.apply(event.clone());
            self.engine.apply(event);
        }
        self.compiler.apply(self.engine.changes());
        let commits = self.compiler.desired.plan();
        commits.iter().flat_map(|commit| &commit.ops).for_each(|op| perform(&mut self.table, op));
        assert_eq!(&self.table, self.compiler.table());
        commits
    }
}

/// Panics at a step that adds what is there or removes what is not.
pub fn perform(table: &mut Table, op: &Op) {
    assert!(table.apply(op.clone()), "{op:?}");
}
