//! Changes for people: many connections with the same ports share a line.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    ops::Range,
};

use itertools::{Itertools, iproduct};
use policy::Direction;

use super::{changes::Changes, groups::Pair};
use crate::{
    describe,
    inventory::ObjectRef,
    reach::{Connection, describe_ports},
};

/// Fewer connections than this are clearer one by one.
const MIN_GROUPED: usize = 10;

/// Each of its sources to each of its destinations.
pub struct Line {
    pub from: String,
    pub to: String,
    pub ports: String,
    /// The sources and destinations that it is not about. What changes for them has other lines.
    pub except: Vec<[String; 2]>,
}

/// Groups of sources, and groups of destinations.
type Ends = [Vec<usize>; 2];

impl Changes<'_> {
    /// The single connections in their order, and then the lines of many.
    pub fn lines(&self) -> Vec<Line> {
        let (mut single, mut grouped) = (Vec::new(), Vec::new());
        self.inside(&mut single, &mut grouped);
        for (direction, rank) in [(Direction::Ingress, 0), (Direction::Egress, 2)] {
            let all = self.outside.iter().enumerate().flat_map(|(index, own)| {
                own[direction].iter().enumerate().map(move |(place, each)| ((index, rank, place), each))
            });
            let alike = all.into_group_map_by(|(_, each)| {
                (direction.pick(&each.to, &each.from), &each.ports, each.partly)
            });
            for alike in alike.into_values().sorted_by_key(|alike| alike[0].0) {
                if alike.len() < MIN_GROUPED {
                    single.extend(alike.into_iter().map(|(order, each)| (order, Line::of(each))));
                    continue;
                }
                let members = Vec::from_iter(alike.iter().map(|((index, ..), _)| *index));
                let mut line = Line::of(alike[0].1);
                *direction.pick(&mut line.from, &mut line.to) =
                    describe_workloads(&self.groups.ids, &members);
                grouped.push(line);
            }
        }
        single.sort_by_key(|(order, _)| *order);
        single.into_iter().map(|(_, line)| line).chain(grouped).collect()
    }

    /// Those between workloads.
    fn inside(&self, single: &mut Vec<((usize, u8, usize), Line)>, grouped: &mut Vec<Line>) {
        let groups = &self.groups;
        let changed = self.pairs.iter().filter(|(_, summary)| !summary.ports.is_empty());
        let lines = merge(changed.map(|(pair, summary)| (*pair, summary)));
        let places = lines.iter().enumerate().flat_map(|(place, ([from, to], _))| {
            iproduct!(from, to).map(move |(from, to)| ([*from, *to], place))
        });
        let places = HashMap::<Pair, usize>::from_iter(places);
        let exceptions =
            self.pairs.keys().filter_map(|pair| Some((*pair, places[&self.excepted_from(*pair)?])));
        let exceptions = merge(exceptions).into_iter().map(|(ends, place)| (place, ends)).into_group_map();

        let size = |ends: &Ends| -> usize {
            ends.iter()
                .map(|end| end.iter().map(|group| groups[*group].members.len()).sum::<usize>())
                .product()
        };
        let mut known = HashMap::new();
        let mut describe = |ends: &Ends| {
            ends.clone().map(|end| {
                let text = known.entry(end).or_insert_with_key(|end: &Vec<usize>| {
                    let members = end.iter().flat_map(|group| &groups[*group].members).copied();
                    describe_workloads(&groups.ids, &Vec::from_iter(members.sorted_unstable()))
                });
                text.clone()
            })
        };
        for (place, (ends, summary)) in lines.iter().enumerate() {
            let except = exceptions.get(&place).map_or(&[][..], Vec::as_slice);
            if size(ends) - except.iter().map(size).sum::<usize>() >= MIN_GROUPED {
                let ([from, to], ports) =
                    (describe(ends), describe_ports(&summary.ports, &[], summary.partly));
                grouped.push(Line { from, to, ports, except: except.iter().map(&mut describe).collect() });
                continue;
            }
            for [from, to] in
                iproduct!(&ends[0], &ends[1]).flat_map(|(from, to)| self.exact_pairs([*from, *to]))
            {
                for (&from, &to) in iproduct!(&groups[from].members, &groups[to].members) {
                    single.extend(self.connection(from, to).map(|each| ((from, 1, to), Line::of(&each))));
                }
            }
        }
    }

    /// Those that a pair stands for.
    fn exact_pairs(&self, pair: Pair) -> Vec<Pair> {
        if self.groups.whole(pair).is_some() {
            return vec![pair];
        }
        let parts = iproduct!(&self.groups[pair[0]].parts, &self.groups[pair[1]].parts);
        parts.map(|(from, to)| [*from, *to]).filter(|part| !self.pairs.contains_key(part)).collect()
    }
}

impl Line {
    fn of(each: &Connection<'_>) -> Self {
        Self {
            from: each.from.brief(),
            to: each.to.brief(),
            ports: each.describe_ports(),
            except: Vec::new(),
        }
    }
}

/// Joins the destinations that a source has under one key, and then the sources that have the same. `pairs` are sorted.
fn merge<K: Copy + Eq + Hash>(pairs: impl Iterator<Item = (Pair, K)>) -> Vec<(Ends, K)> {
    let rows = pairs.map(|([from, to], key)| ((from, key), to)).into_group_map();
    let merged = rows.into_iter().map(|((from, key), to)| ((to, key), from)).into_group_map();
    let sorted =
        merged.into_iter().map(|((to, key), from)| ([from.into_iter().sorted_unstable().collect(), to], key));
    BTreeMap::from_iter(sorted).into_iter().collect()
}

/// Sorted workloads, by what they leave out of their namespace or of all where that is shorter.
fn describe_workloads(ids: &[&ObjectRef], members: &[usize]) -> String {
    let namespace_of = |index: usize| -> Range<usize> {
        let name = &ids[index].namespace;
        ids.partition_point(|id| id.namespace < *name)..ids.partition_point(|id| id.namespace <= *name)
    };
    let all_in = |index: usize| format!("all workloads in {}", ids[index].namespace.escape_debug());
    let items = |members: &[usize]| {
        let by_namespace = members.chunk_by(|one, other| ids[*one].namespace == ids[*other].namespace);
        Vec::from_iter(by_namespace.flat_map(|own| {
            match own.len() > 1 && own.len() == namespace_of(own[0]).len() {
                true => vec![all_in(own[0])],
                false => own.iter().map(|index| ids[*index].to_string()).collect(),
            }
        }))
    };
    let (listed, namespace) = (items(members), namespace_of(members[0]));
    let (all, scope) = match members.iter().all(|index| namespace.contains(index)) {
        true => (all_in(members[0]), namespace),
        false => ("all workloads".into(), 0..ids.len()),
    };
    if 2 * members.len() > scope.len() {
        let others = items(&Vec::from_iter(scope.filter(|index| members.binary_search(index).is_err())));
        if others.len() + 1 < listed.len() {
            return match &others[..] {
                [] => all,
                [one] => format!("{all} except {one}"),
                _ => format!("{all} except ({})", describe::list(others)),
            };
        }
    }
    describe::list(listed)
}
