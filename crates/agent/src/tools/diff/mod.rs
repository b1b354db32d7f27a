//! Compares two views, at a cost that follows what differs.
//!
//! Only the views decide what is reported. Two things spare most of them from being looked at:
//!
//! - The [candidates], from a send stream, say where the two snapshots' layers may differ. Elsewhere the
//!   layers are alike, and so are the views.
//! - Within a candidate that is taken whole, an entry that neither layer has comes from the image. If it
//!   is the same inode of the same image on both sides, all beneath it is alike too. In a directory that
//!   was renamed or made opaque no entry is, so that one is walked whole.

mod candidates;
mod content;
mod links;
mod patch;
mod stream;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::path::Path;

use forkyard_protocol::inspect::{AFTER, BEFORE, Change, Compare, Ending, Entry, Kind, Side};
use forkyard_protocol::{MAX_PATH_BYTES, Name};

use self::candidates::Candidates;
use self::patch::Patcher;
use super::frames::Report;
use super::tree::{Directory, cannot_do, join};
use crate::refusal::Result;

/// Something of the first side, and the same of the second.
type Both<T> = [T; 2];

pub fn compare(
    root: &Path,
    same_image: bool,
    send_stream: impl Read,
    question: &Compare,
    output: impl Write,
) -> Result<Ending> {
    let top = Name(b"/".to_vec());
    let places = both([BEFORE, AFTER], |side| Place::top(root, side)).map_err(cannot_do("open", &top))?;
    let mut candidates = stream::candidates(send_stream).unwrap_or(Candidates::Whole);
    for layer in places.iter().flat_map(|place| &place.layer) {
        links::add_other_names(layer, &mut candidates).map_err(cannot_do("find hard links in", &top))?;
    }
    let patcher = question.patches.then(Patcher::new);
    let mut walk = Walk { same_image, patcher, report: Report::new(output), too_deep: false };
    walk.visit(&places, &Name(b".".to_vec()), &top, &candidates, &question.beneath)?;
    Ok(Ending { truncated: walk.too_deep || walk.report.has_overflowed() })
}

/// One path in a view and in its layer, where those have a directory.
struct Place {
    view: Option<Directory>,
    layer: Option<Directory>,
}

impl Place {
    fn top(root: &Path, side: Side) -> io::Result<Self> {
        let open = |name| Directory::open(&root.join(name)).map(Some);
        Ok(Self { view: open(side.view)?, layer: open(side.layer)? })
    }

    fn enter(&self, name: &Name) -> io::Result<Self> {
        let enter =
            |parent: &Option<Directory>| parent.as_ref().map_or(Ok(None), |parent| parent.enter(name));
        Ok(Self { view: enter(&self.view)?, layer: enter(&self.layer)? })
    }

    fn entry(&self, name: &Name) -> io::Result<Option<Entry>> {
        let Some(view) = &self.view else { return Ok(None) };
        view.status(name)?.map(|status| view.describe(name, &status)).transpose()
    }
}

struct Walk<W> {
    same_image: bool,
    patcher: Option<Patcher>,
    report: Report<W>,
    /// A path was too long to be visited.
    too_deep: bool,
}

impl<W: Write> Walk<W> {
    /// Compares the entry `name` of two directories, and what is beneath it. Nothing is reported until
    /// the names in `ahead` have been followed.
    fn visit(
        &mut self,
        parents: &Both<Place>,
        name: &Name,
        path: &Name,
        candidates: &Candidates,
        ahead: &[Name],
    ) -> Result<()> {
        let failed = cannot_do("compare", path);
        let entries = both(parents.each_ref(), |parent| parent.entry(name)).map_err(&failed)?;
        let directories = entries.iter().flatten().filter(|entry| entry.kind == Kind::Directory).count();
        if ahead.is_empty() {
            self.report_change(parents, name, path, entries).map_err(&failed)?;
        }
        if directories == 0 {
            return Ok(());
        }
        let candidates = if directories == 2 { candidates } else { &Candidates::Whole };
        let places = both(parents.each_ref(), |parent| parent.enter(name)).map_err(&failed)?;
        let names = match (ahead.first(), candidates) {
            (Some(next), _) => BTreeSet::from([next.clone()]),
            (None, Candidates::Named(children)) => children.keys().cloned().collect(),
            (None, Candidates::Whole) => self.names_that_may_differ(&places).map_err(&failed)?,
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

    fn names_that_may_differ(&self, places: &Both<Place>) -> io::Result<BTreeSet<Name>> {
        let list =
            |directory: &Option<Directory>| directory.as_ref().map_or(Ok(BTreeMap::new()), Directory::names);
        let [before, after] = both(places.each_ref(), |place| list(&place.view))?;
        let layers = both(places.each_ref(), |place| list(&place.layer))?;
        let is_shared = |name: &Name| {
            self.same_image
                && before.get(name) == after.get(name)
                && !layers.iter().any(|layer| layer.contains_key(name))
        };
        Ok(before.keys().chain(after.keys()).filter(|name| !is_shared(name)).cloned().collect())
    }

    fn report_change(
        &mut self,
        parents: &Both<Place>,
        name: &Name,
        path: &Name,
        entries: Both<Option<Entry>>,
    ) -> io::Result<()> {
        let files = both([0, 1], |side| {
            let is_file = entries[side].as_ref().is_some_and(|entry| entry.kind == Kind::File);
            parents[side].view.as_ref().filter(|_| is_file).map(|view| view.file(name)).transpose()
        })?;
        let content_differs = match &files {
            [Some(before), Some(after)] => !content::is_same(before, after)?,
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
        self.report.add(&Change { path: path.clone(), before, after, patch })
    }
}

fn both<T, U>([before, after]: Both<T>, apply: impl Fn(T) -> io::Result<U>) -> io::Result<Both<U>> {
    Ok([apply(before)?, apply(after)?])
}
