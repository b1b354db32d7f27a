//! How much of the pool a volume keeps from being freed, whoever wrote it.
//!
//! Files' own sizes would not tell: btrfs keeps a whole extent for as long as one block of it is in use,
//! so a guest could pin gigabytes behind a few small files. This reads the kernel's records of extents,
//! and no name or content.

use std::collections::HashSet;

use forkyard_linux::btrfs::{self, TreeItem};
use forkyard_protocol::keeper::{VolumeId, VolumeKind};

use super::open;
use crate::error::{ErrorContext, Result};

/// The tree's leaves can be half empty.
const METADATA_FACTOR: u64 = 2;
/// Past this many, an extent that is used in pieces counts once for each piece.
const MAX_REMEMBERED: usize = 1 << 20;

pub fn measure(kind: VolumeKind, id: &VolumeId) -> Result<u64> {
    let (mut total, mut in_pieces) = (0, HashSet::new());
    let count = |TreeItem { bytes, extent }| {
        total += bytes * METADATA_FACTOR;
        if let Some(extent) = extent.filter(|extent| !in_pieces.contains(&extent.address)) {
            total += extent.bytes;
            if !extent.whole && in_pieces.len() < MAX_REMEMBERED {
                in_pieces.insert(extent.address);
            }
        }
    };
    btrfs::for_each_item(open(kind, id)?, count).step(format_args!("measure {id}"))?;
    Ok(total)
}
