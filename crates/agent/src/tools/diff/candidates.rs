//! The paths at which two layers may differ, as a tree of names.

use std::collections::BTreeMap;

use forkyard_protocol::Name;

/// A path that may differ itself, and what may differ beneath it.
#[derive(Debug, PartialEq, Eq)]
pub enum Candidates {
    Named(BTreeMap<Name, Candidates>),
    Whole,
}

impl Candidates {
    pub const ITSELF: Self = Self::Named(BTreeMap::new());

    /// Adds the path that `names` lead to, and says how many nodes that took.
    pub fn add<'a>(&mut self, names: impl IntoIterator<Item = &'a [u8]>, whole: bool) -> usize {
        let (mut node, mut added) = (self, 0);
        for name in names {
            let Self::Named(children) = node else { return added };
            node = children.entry(Name(name.to_vec())).or_insert_with(|| {
                added += 1;
                Self::ITSELF
            });
        }
        if whole {
            *node = Self::Whole;
        }
        added
    }

    pub fn child(&self, name: &Name) -> Option<&Self> {
        match self {
            Self::Named(children) => children.get(name),
            Self::Whole => Some(self),
        }
    }
}
