//! Sets of numbers, held as the sorted numbers at which membership changes.

use smallvec::SmallVec;

pub(crate) type Edges = SmallVec<[u32; 8]>;

pub(crate) fn contains(edges: &[u32], number: u32) -> bool {
    edges.partition_point(|edge| *edge <= number) % 2 == 1
}

/// The numbers that `keep` wants, given whether each of the two sets has them.
pub(crate) fn combine(one: &[u32], other: &[u32], keep: impl Fn(bool, bool) -> bool) -> Edges {
    let (mut ours, mut theirs, mut edges) = (0, 0, Edges::new());
    while let Some(&edge) = one.get(ours).into_iter().chain(other.get(theirs)).min() {
        ours += usize::from(one.get(ours) == Some(&edge));
        theirs += usize::from(other.get(theirs) == Some(&edge));
        if keep(ours % 2 == 1, theirs % 2 == 1) != (edges.len() % 2 == 1) {
            edges.push(edge);
        }
    }
    edges
}

/// The union of runs, each from its first number to the one after its last.
pub(crate) fn union(runs: impl IntoIterator<Item = [u32; 2]>) -> Edges {
    let mut runs = SmallVec::<[[u32; 2]; 8]>::from_iter(runs);
    runs.sort_unstable();
    runs.dedup_by(|next, kept| {
        let joins = next[0] <= kept[1];
        kept[1] = if joins { kept[1].max(next[1]) } else { kept[1] };
        joins
    });
    runs.into_iter().flatten().collect()
}
