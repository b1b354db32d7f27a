//! Whether the records, the pools and the sealing key belong together.
//!
//! The records and both pools hold the same [`Stamp`]: the key's fingerprint, and a generation that goes up at
//! each start. Between two starts, a witness outside the server's directory follows the records, and the records
//! name the volumes that the pools must have. All of that is compared before anything is written.

mod mismatch;
mod set_aside;
mod sweep;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use forkyard_protocol::keeper::{Filter, VolumeId, VolumeKind};
use forkyard_protocol::storage::{PoolKind, Stamp};
use forkyard_store::{Batch, Durability, IdentityRecord, Inspection, Sealer, Store};

pub use self::mismatch::Mismatch;
use self::mismatch::{Found, Key};
pub use self::set_aside::SetAside;
pub use self::sweep::{Sweep, Unknown};
use crate::command::or_absent;
use crate::error::{During, Result, log_failure};
use crate::keeper::Keeper;
use crate::{NODE_FILE, clock};

/// Names in the server's directory.
pub const DATABASE_FILE: &str = "records.db";
pub const SEALING_KEY_FILE: &str = "sealing-key";

#[derive(Debug)]
pub struct Opening {
    /// The server's own.
    pub directory: PathBuf,
    pub witness: &'static File,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Refuses parts that do not belong together.
    Check,
    /// Takes the parts as they are, and replaces those that cannot be read.
    Repair { delete_unknown: bool },
}

/// A single server's records, found fit for its pools.
pub struct Verified {
    pub store: Store,
    pub sealer: Sealer,
    pub unknown: Unknown,
    /// As it will be once the pools have been swept.
    pub identity: IdentityRecord,
}

impl Opening {
    pub(crate) async fn records(&self, keeper: &Keeper) -> Result<Verified> {
        let (database, key_file) =
            (self.directory.join(DATABASE_FILE), self.directory.join(SEALING_KEY_FILE));
        let records = self.inspect(&database)?;
        let key = key_file.exists().then(|| Sealer::open(&key_file).ok()).flatten();
        let (volumes, snapshots) = kept_volumes(keeper).await?;
        let found = Found {
            key: key.map(|key| Key {
                identity: key.identity(),
                is_refuted: records.iter().any(|it| it.refutes(&key)),
            }),
            stamps: stamps(keeper).await?,
            volumes,
            snapshots,
            records,
        };
        let (mismatch, records) = (found.mismatch(), found.records.unwrap_or_default());
        let mut identity = records.identity.unwrap_or_default();
        identity.lost = &records.volumes - &found.volumes;
        let unknown = self.resolve(mismatch, identity.stamp.is_some())?;
        if matches!(self.mode, Mode::Repair { .. }) {
            identity.lost.iter().for_each(|id| tracing::warn!("the files of {id} are gone"));
            identity.next = None;
            if found.key.is_none() {
                put_aside(&key_file)?;
            }
        }
        // The key comes first, so that no database is ever without one.
        let sealer = Sealer::open(&key_file)?;
        Ok(Verified { store: Store::open(&database).await?, sealer, unknown, identity })
    }

    /// Gives the pools a new generation. It follows the sweep, which relies on the last.
    pub(crate) async fn advance(
        &self,
        identity: IdentityRecord,
        store: &Store,
        sealer: &Sealer,
        keeper: &Keeper,
    ) {
        let generation = identity.stamp.map_or(0, |stamp| stamp.generation) + 1;
        let next =
            identity.next.unwrap_or(Stamp { identity: sealer.identity(), generation, nonce: rand::random() });
        let record = async |identity: IdentityRecord| {
            store.commit(Batch::new().put(&identity), Durability::Disk).await
        };
        let advance = async {
            record(IdentityRecord { next: Some(next), ..identity.clone() }).await?;
            write_stamps(keeper, next).await?;
            Ok(record(IdentityRecord { stamp: Some(next), next: None, ..identity }).await?)
        };
        // Each step leaves parts that belong together, and a server whose disk is full must start to be emptied.
        log_failure(advance.await);
        store.witness_to(self.witness);
    }

    /// A node's pools belong to the cluster that has this key. They are not tied to a time, since a node may be away.
    pub(crate) async fn node(&self, sealer: &Sealer, keeper: &Keeper) -> Result<Unknown> {
        let stamps = stamps(keeper).await?;
        let is_ours = |found: &Stamp| *found == node_stamp(sealer, found.nonce);
        let is_foreign = !stamps.iter().flatten().all(is_ours)
            || stamps.contains(&None)
                && !self.directory.join(NODE_FILE).exists()
                && !kept_volumes(keeper).await?.0.is_empty();
        let unknown = self.resolve(is_foreign.then_some(Mismatch::OtherCluster), true)?;
        Ok(if self.mode == Mode::Check { Unknown::Delete } else { unknown })
    }

    /// Whether the database has been restored since this node last ran, and so may not know all of its volumes.
    pub(crate) async fn is_restored(store: &Store, keeper: &Keeper) -> Result<bool> {
        let adoption = store.adoption().await?;
        Ok(stamps(keeper).await?.iter().flatten().any(|found| found.nonce != adoption))
    }

    /// Only once the node has joined, so that a start with the wrong settings ties its pools to nothing.
    pub(crate) async fn stamp_node(store: &Store, sealer: &Sealer, keeper: &Keeper) -> Result<()> {
        let stamp = node_stamp(sealer, store.adoption().await?);
        if stamps(keeper).await? == [Some(stamp); 2] { Ok(()) } else { write_stamps(keeper, stamp).await }
    }

    /// Refuses a mismatch, unless this is a repair.
    fn resolve(&self, mismatch: Option<Mismatch>, was_stamped: bool) -> Result<Unknown> {
        match (self.mode, mismatch) {
            (Mode::Check, Some(mismatch)) => Err(mismatch).during("use the data directory"),
            (Mode::Check, None) if was_stamped => Ok(Unknown::DeleteIfExplained),
            (Mode::Repair { delete_unknown: true }, _) => Ok(Unknown::Delete),
            (Mode::Check | Mode::Repair { .. }, _) => Ok(Unknown::SetAside),
        }
    }

    /// Gives nothing if there is no database, or a repair has had to put it aside.
    fn inspect(&self, database: &Path) -> Result<Option<Inspection>> {
        let log = database.with_file_name(format!("{DATABASE_FILE}-wal"));
        loop {
            let exists = fs::metadata(database).is_ok_and(|metadata| metadata.len() > 0);
            match (exists.then(|| Inspection::of(database, self.witness)).transpose(), self.mode) {
                // The log may be all that is wrong.
                (Err(error), Mode::Repair { .. }) if error.is_corruption() => {
                    let has_log = fs::metadata(&log).is_ok_and(|metadata| metadata.len() > 0);
                    put_aside(if has_log { &log } else { database })?;
                }
                // SQLite would delete a log that has no database.
                (Ok(None), Mode::Repair { .. }) => return put_aside(&log).map(|()| None),
                (inspected, _) => return Ok(inspected?),
            }
        }
    }
}

fn node_stamp(sealer: &Sealer, adoption: u64) -> Stamp {
    Stamp { identity: sealer.identity(), generation: 0, nonce: adoption }
}

async fn stamps(keeper: &Keeper) -> Result<[Option<Stamp>; 2]> {
    Ok([keeper.read_stamp(PoolKind::Disks).await?, keeper.read_stamp(PoolKind::Images).await?])
}

async fn write_stamps(keeper: &Keeper, stamp: Stamp) -> Result<()> {
    keeper.write_stamp(PoolKind::Disks, stamp).await?;
    keeper.write_stamp(PoolKind::Images, stamp).await
}

/// The images, snapshots and drives that the pools have, and the snapshots alone.
async fn kept_volumes(keeper: &Keeper) -> Result<(BTreeSet<VolumeId>, Vec<VolumeId>)> {
    let snapshots = keeper.volumes(VolumeKind::Snapshot, Filter::Sealed).await?;
    let mut volumes = BTreeSet::from_iter(snapshots.clone());
    volumes.extend(keeper.volumes(VolumeKind::Image, Filter::Sealed).await?);
    volumes.extend(keeper.volumes(VolumeKind::Drive, Filter::All).await?);
    Ok((volumes, snapshots))
}

/// Renames a file that cannot be used, if it exists.
fn put_aside(file: &Path) -> Result<()> {
    let aside = file.with_added_extension(format!("unusable-{}", clock::unique()));
    let renamed = fs::rename(file, &aside).map(|()| {
        let name = aside.file_name().unwrap_or_default().display();
        tracing::warn!("a file that could not be used is kept as server/{name}");
    });
    or_absent(renamed).during("put an unusable file aside")
}
