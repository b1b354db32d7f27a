//! Images, snapshots, drives and output, and the room that they take.
//!
//! Where the files are kept is behind [`VolumeStore`], [`Replication`], [`DriveVolumes`] and [`Accounting`]. A single
//! server's implementations are here, and a cluster brings its own.

#![expect(clippy::too_many_arguments, reason = "a constructor takes each service that its own needs")]

mod capacity;
mod checksum;
mod drives;
mod images;
mod integrity;
mod output;
mod output_access;
mod snapshots;
mod usage_watch;
mod volumes;

pub use capacity::accounting::{Accounting, LocalAccounting};
pub use capacity::census::written_by;
pub use capacity::host_disk::HostDisk;
pub use capacity::ledger::{ClusterUse, StorageLedger};
pub use capacity::pools::Pools;
pub use capacity::shares::StorageShares;
pub use capacity::volume_limits::VolumeLimits;
pub use checksum::verified;
pub use drives::catalog::{DriveInfo, Drives};
pub use drives::local::LocalDrives;
pub use drives::locks::{DriveLocks, ReservedDrives};
pub use drives::mounts::DriveMounts;
pub use drives::records::DriveRecords;
pub use drives::volumes::DriveVolumes;
pub use images::aliases::runtime_directory;
pub use images::catalog::{ImageCatalog, ImageObserver};
pub use images::logins::RegistryLogins;
pub use images::machine::{default_user, machine_of};
pub use images::names::Images;
pub use images::pull::{ImagePuller, ProjectEgress};
pub use images::unpack::ImageUnpacker;
pub use integrity::mismatch::damage;
pub use integrity::opening::{
    DATABASE_FILE, DataDirectory, NODE_FILE, OpenMode, SEALING_KEY_FILE, VerifiedRecords,
};
pub use integrity::set_aside::SetAside;
pub use integrity::sweep::{Sweep, Unknown};
pub use output::OutputDirectory;
pub use output_access::OutputAccess;
pub use snapshots::capture::{SnapshotPlan, Snapshotter};
pub use snapshots::keeping::Snapshots;
pub use snapshots::lifetime::{DEFAULT_SNAPSHOT_LIFETIME, snapshot_lifetime};
pub use snapshots::queries::{Siblings, SnapshotInfo, SnapshotQueries, SnapshotWalk};
pub use snapshots::removal::SnapshotVolumes;
pub use snapshots::replication::{NoReplication, Replication};
pub use usage_watch::UsageWatch;
pub use volumes::{LocalVolumes, VolumeStore};
