//! Previews, which are kept in their sandbox's record.
//!
//! A subdomain is a random stem that all of a sandbox's previews share, and then a random part of its
//! own. The stem is a column and finds the sandbox. The rest keeps one preview from giving away another.

use forkyard_model::SUBDOMAIN_PREFIX;
use serde::{Deserialize, Serialize};

use crate::random_hex;

const STEM_RANDOM_BYTES: usize = 6;
const STEM_LENGTH: usize = SUBDOMAIN_PREFIX.len() + 2 * STEM_RANDOM_BYTES;
const OWN_RANDOM_BYTES: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreviewRecord {
    pub port: u16,
    pub private: bool,
    pub subdomain: String,
}

pub(crate) fn shared_stem(previews: &[PreviewRecord]) -> Option<&str> {
    stem_of(&previews.first()?.subdomain)
}

/// One preview for each declared port. A port keeps its old subdomain unless it has changed between
/// public and private: what its pages stored in browsers under one rule must not run under the other.
pub(crate) fn assign(declared: Vec<(u16, bool)>, old: &[PreviewRecord]) -> Vec<PreviewRecord> {
    let stem = shared_stem(old)
        .map_or_else(|| format!("{SUBDOMAIN_PREFIX}{}", random_hex::<STEM_RANDOM_BYTES>()), str::to_owned);
    let preview = |(port, private)| {
        let kept = old.iter().find(|old| (old.port, old.private) == (port, private)).cloned();
        kept.unwrap_or_else(|| PreviewRecord {
            port,
            private,
            subdomain: format!("{stem}{}", random_hex::<OWN_RANDOM_BYTES>()),
        })
    };
    declared.into_iter().map(preview).collect()
}

pub(crate) fn stem_of(subdomain: &str) -> Option<&str> {
    subdomain.get(..STEM_LENGTH)
}
