//! The graph of dependencies among sibling modules, and its cycles.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::path::Path;

use anyhow::Result;

use crate::modules::{Crate, ModulePath};

/// For each module, the siblings that it depends on, with a reference that shows it.
type Graph = BTreeMap<ModulePath, BTreeMap<ModulePath, String>>;

/// Sibling modules, each with one of its references to the next.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cycle(Vec<(ModulePath, String)>);

impl fmt::Display for Cycle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> =
            self.0.iter().chain(self.0.first()).map(|(module, _)| module.join("::")).collect();
        writeln!(formatter, "{}", names.join(" -> "))?;
        self.0.iter().try_for_each(|(_, reference)| writeln!(formatter, "    {reference}"))
    }
}

/// The shortest cycle through each module that is in one. `root` is a crate's `lib.rs` or `main.rs`.
pub fn module_cycles(root: &Path) -> Result<BTreeSet<Cycle>> {
    let graph = dependencies(&Crate::read(root)?);
    Ok(graph.keys().filter_map(|module| shortest_cycle(&graph, module)).collect())
}

fn dependencies(source: &Crate) -> Graph {
    let mut graph = Graph::new();
    for (from, module) in &source.modules {
        for reference in &module.references {
            for to in source.resolve(from, &reference.segments) {
                // The two paths part at a pair of siblings, unless one module contains the other.
                let Some(depth) = from.iter().zip(&to).position(|(from, to)| from != to) else { continue };
                let siblings = graph.entry(from[..=depth].to_vec()).or_default();
                siblings.entry(to[..=depth].to_vec()).or_insert_with(|| {
                    format!("{}:{}: {}", module.file.display(), reference.line, reference.segments.join("::"))
                });
            }
        }
    }
    graph
}

fn shortest_cycle(graph: &Graph, start: &ModulePath) -> Option<Cycle> {
    let mut seen = BTreeSet::new();
    let mut queue = VecDeque::from([(start, Vec::new())]);
    while let Some((module, edges)) = queue.pop_front() {
        for (next, reference) in graph.get(module).into_iter().flatten() {
            let mut edges = edges.clone();
            edges.push((module.clone(), reference.clone()));
            if next == start {
                // Each of its modules finds the same cycle, and they are told from the same place.
                let first = (0..edges.len()).min_by_key(|&index| &edges[index])?;
                edges.rotate_left(first);
                return Some(Cycle(edges));
            }
            if seen.insert(next) {
                queue.push_back((next, edges));
            }
        }
    }
    None
}
