//! How full the pools and the host's disk are, and holding each project and each volume to its share.

pub mod accounting;
pub mod census;
pub mod host_disk;
pub mod ledger;
pub mod pools;
pub mod rule;
pub mod shares;
pub mod volume_limits;
pub mod volume_watch;
