//! Drives: named storage that outlasts the sandboxes that mount it.
//!
//! As with sandboxes, a volume is made before its record and deleted after it, so a crash leaves
//! only volumes that no record names. A drive's lock is taken after any sandbox's, and is held only
//! for the change at hand. What keeps a second writer out for a whole session is its [writer record](forkyard_store::WriterRecord).

pub mod catalog;
pub mod limit;
pub mod local;
pub mod locks;
pub mod mounts;
pub mod records;
pub mod rules;
pub mod volumes;
