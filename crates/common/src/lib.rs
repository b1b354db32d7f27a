//! What every service is built from: errors, the clock, locks, operations, and finding records.

pub mod clock;
mod error;
mod events;
mod fail_point;
mod files;
mod locks;
mod operations;
mod periodic;
mod records;

pub use error::{During, Error, Result, disk_full, elsewhere, log_failure, refuse, snapshot_gone};
pub use events::WithEvents;
pub use fail_point::fail_point;
pub use files::{blocking, or_absent};
pub use locks::{ClusterLocks, ExclusiveLock, Guard, Locks, ReadLock, SharedLock, lock};
pub use operations::Operations;
pub use periodic::{every, poll};
pub use records::Records;
