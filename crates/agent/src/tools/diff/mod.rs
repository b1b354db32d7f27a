//! Compares two views, at a cost that follows what differs.

mod candidates;
mod content;
mod links;
mod pair;
mod patch;
mod stream;

use std::collections::BTreeSet;
use std::io::{self, Write};

use forkyard_protocol::inspect::{ReportEnd, TreeChange, TreeEntry, TreeEntryKind};
use forkyard_protocol::{MAX_PATH_BYTES, Name};

pub use self::candidates::Candidates;
pub use self::content::{is_same, next_data};
pub use self::pair::{Both, BothSides, DiffPosition, both};
use self::patch::Patcher;
use super::frames::ReportWriter;
use super::tree::{cannot_do, join};
use crate::refusal::Result;

pub fn report(pair: &BothSides, beneath: &[Name], patches: bool, output: impl Write) -> Result<ReportEnd> {
    let mut walk = Walk {
        pair,
        patcher: patches.then(Patcher::new),
        report: ReportWriter::new(output),
        too_deep: false,
    };
    walk.visit(&pair.tops, &Name(b".".to_vec()), &Name(b"/".to_vec()), &pair.candidates, beneath)?;
    Ok(ReportEnd { truncated: walk.too_deep || walk.report.has_overflowed() })
}

struct Walk<'a, W> {
    pair: &'a BothSides,
    patcher: Option<Patcher>,
    report: ReportWriter<W>,
    /// A path was too long to be visited.
    too_deep: bool,
}

impl<W: Write> Walk<'_, W> {
    /// Compares the entry `name` of two directories, and what is beneath it. Nothing is reported until
    /// the names in `ahead` have been followed.
    fn visit(
        &mut self,
        parents: &Both<DiffPosition>,
        name: &Name,
        path: &Name,
        candidates: &Candidates,
        ahead: &[Name],
    ) -> Result<()> {
        let failed = cannot_do("compare", path);
        let entries = both(parents.each_ref(), |parent| parent.entry(name)).map_err(&failed)?;
        let directories =
            entries.iter().flatten().filter(|entry| entry.kind == TreeEntryKind::Directory).count();
        if ahead.is_empty() {
            self.report_change(parents, name, path, entries).map_err(&failed)?;
        }
        if directories == 0 {
            return Ok(());
        }
        let candidates = if directories == 2 { candidates } else { &Candidates::Whole };
        let places = both(parents.each_ref(), |parent| parent.enter(name)).map_err(&failed)?;
        let names = match ahead.first() {
            Some(next) => BTreeSet::from([next.clone()]),
            None => self.pair.names_that_may_differ(&places, candidates).map_err(&failed)?,
        };
        for name in &names {
            let path = join(path, name);
            if self.report.has_overflowed() {
                break;
            } else if path.0.len() > MAX_PATH_BYTES {
                self.too_deep = true;
            } else if let Some(candidates) = candidates.child(name) {
                self.visit(&places, name, &path, candidates, ahead.get(1..).unwrap_or_default())?;
            }
        }
        Ok(())
    }

    fn report_change(
        &mut self,
        parents: &Both<DiffPosition>,
        name: &Name,
        path: &Name,
        entries: Both<Option<TreeEntry>>,
    ) -> io::Result<()> {
        let files = both([0, 1], |side| {
            let is_file = entries[side].as_ref().is_some_and(|entry| entry.kind == TreeEntryKind::File);
            parents[side].view.as_ref().filter(|_| is_file).map(|view| view.file(name)).transpose()
        })?;
        let content_differs = match &files {
            [Some(before), Some(after)] => !is_same(before, after)?,
            [before, after] => before.is_some() || after.is_some(),
        };
        let [before, after] = entries;
        if before == after && !content_differs {
            return Ok(());
        }
        let patch = match &self.patcher {
            Some(patcher) if content_differs => patcher.patch(path, files, self.report.bytes())?,
            _ => None,
        };
        self.report.add(&TreeChange { path: path.clone(), before, after, patch })
    }
}
