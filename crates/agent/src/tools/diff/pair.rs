//! Two views, and where they may differ.
//!
//! Only the views decide what differs. Two things spare most of them from being looked at:
//!
//! - The candidates, from a send stream, say where the two snapshots' layers may differ. Elsewhere the
//!   layers are alike, and so are the views.
//! - Within a candidate that is taken whole, an entry that neither layer has comes from the image. If it
//!   is the same inode of the same image on both sides, all beneath it is alike too. In a directory that
//!   was renamed or made opaque no entry is, so that one is walked whole.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;

use forkyard_protocol::Name;
use forkyard_protocol::inspect::{AFTER, BEFORE, LAYER_IN_SNAPSHOT, Layering, Side, TreeEntry};

use super::{Candidates, links, stream};
use crate::refusal::Result;
use crate::tools::tree::{TreeDirectory, cannot_do};

/// Something of the first side, and the same of the second.
pub type Both<T> = [T; 2];

pub struct BothSides {
    pub tops: Both<DiffPosition>,
    pub candidates: Candidates,
    layering: Layering,
}

/// One path in a view and in its layer, where those have a directory.
pub struct DiffPosition {
    pub view: Option<TreeDirectory>,
    layer: Option<TreeDirectory>,
}

impl BothSides {
    pub fn open(root: &Path, layering: Layering, send_stream: impl Read) -> Result<Self> {
        let top = Name(b"/".to_vec());
        let tops =
            both([BEFORE, AFTER], |side| DiffPosition::top(root, side)).map_err(cannot_do("open", &top))?;
        let within = (layering != Layering::Bare).then_some(LAYER_IN_SNAPSHOT);
        let mut candidates = stream::candidates(send_stream, within).unwrap_or(Candidates::Whole);
        for layer in tops.iter().flat_map(|place| &place.layer) {
            links::add_other_names(layer, &mut candidates).map_err(cannot_do("find hard links in", &top))?;
        }
        Ok(Self { tops, candidates, layering })
    }

    pub fn names_that_may_differ(
        &self,
        places: &Both<DiffPosition>,
        candidates: &Candidates,
    ) -> io::Result<BTreeSet<Name>> {
        if let Candidates::Named(children) = candidates {
            return Ok(children.keys().cloned().collect());
        }
        let list = |directory: &Option<TreeDirectory>| {
            directory.as_ref().map_or(Ok(BTreeMap::new()), TreeDirectory::names)
        };
        let [before, after] = both(places.each_ref(), |place| list(&place.view))?;
        let layers = both(places.each_ref(), |place| list(&place.layer))?;
        let is_shared = |name: &Name| {
            self.layering == Layering::OneImage
                && before.get(name) == after.get(name)
                && !layers.iter().any(|layer| layer.contains_key(name))
        };
        Ok(before.keys().chain(after.keys()).filter(|name| !is_shared(name)).cloned().collect())
    }
}

impl DiffPosition {
    fn top(root: &Path, side: Side) -> io::Result<Self> {
        let open = |name| TreeDirectory::open(&root.join(name)).map(Some);
        Ok(Self { view: open(side.view)?, layer: open(side.layer)? })
    }

    pub fn enter(&self, name: &Name) -> io::Result<Self> {
        let enter =
            |parent: &Option<TreeDirectory>| parent.as_ref().map_or(Ok(None), |parent| parent.enter(name));
        Ok(Self { view: enter(&self.view)?, layer: enter(&self.layer)? })
    }

    pub fn entry(&self, name: &Name) -> io::Result<Option<TreeEntry>> {
        let Some(view) = &self.view else { return Ok(None) };
        view.status(name)?.map(|status| view.describe(name, &status)).transpose()
    }
}

pub fn both<T, U>([before, after]: Both<T>, apply: impl Fn(T) -> io::Result<U>) -> io::Result<Both<U>> {
    Ok([apply(before)?, apply(after)?])
}
