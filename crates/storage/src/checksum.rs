//! Checking a stream of bytes against its size and hash.

use forkyard_common::During;
use forkyard_image::{Blob, Tally};
use forkyard_runtime::Download;
use futures_util::{StreamExt, TryStreamExt, stream};

/// Fails unless the bytes are those that were measured, and never gives more of them.
pub fn verified(layer: Download, expected: Blob, action: &'static str) -> Download {
    let state = (layer, Tally::default(), expected);
    let checked = stream::try_unfold(state, move |(mut layer, mut tally, expected)| async move {
        let bytes = layer.try_next().await?;
        bytes.iter().for_each(|bytes| tally.add(bytes));
        match bytes {
            Some(bytes) if tally.size() <= expected.size => Ok(Some((bytes, (layer, tally, expected)))),
            None if tally.finish() == expected => Ok(None),
            _ => Err("its bytes do not match their checksum").during(action),
        }
    });
    checked.boxed()
}
