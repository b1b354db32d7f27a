//! Opening a data directory.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use forkyard_common::{During, Result, clock, log_failure, or_absent};
use forkyard_protocol::keeper::{Filter, VolumeId, VolumeKind};
use forkyard_protocol::storage::{PoolKind, Stamp};
use forkyard_runtime::KeeperClient;
use forkyard_store::{Batch, Durability, IdentityRecord, Inspection, Sealer, Store};

use super::mismatch::{FoundKey, FoundParts, Mismatch};
use super::sweep::Unknown;

/// Names in the server's directory.
pub const DATABASE_FILE: &str = "records.db";
pub const SEALING_KEY_FILE: &str = "sealing-key";
/// It holds the id under which a node last joined.
pub const NODE_FILE: &str = "node";

#[derive(Debug)]
pub struct DataDirectory {
    /// The server's own.
    pub directory: PathBuf,
    pub witness: &'static File,
    pub mode: OpenMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    /// Refuses parts that do not belong together.
    Check,
    /// Takes the parts as they are, and replaces those that cannot be read.
    Repair { delete_unknown: bool },
}

/// A single server's records, found fit for its pools.
#[derive(Debug)]
pub struct VerifiedRecords {
    pub store: Store,
    pub sealer: Sealer,
    pub unknown: Unknown,
    /// As it will be once the pools have been swept.
    pub identity: IdentityRecord,
}

impl DataDirectory {
    pub async fn records(&self, keeper: &KeeperClient) -> Result<VerifiedRecords> {
        let (database, key_file) =
            (self.directory.join(DATABASE_FILE), self.directory.join(SEALING_KEY_FILE));
        let records = self.inspect(&database)?;
        let key = key_file.exists().then(|| Sealer::open(&key_file).ok()).flatten();
        let (volumes, snapshots) = kept_volumes(keeper).await?;
        let found = FoundParts {
            key: key.map(|key| FoundKey {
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
        if matches!(self.mode, OpenMode::Repair { .. }) {
            identity.lost.iter().for_each(|id| tracing::warn!("the files of {id} are gone"));
            identity.next = None;
            if found.key.is_none() {
                put_aside(&key_file)?;
            }
        }
        // The key comes first, so that no database is ever without one.
        let sealer = Sealer::open(&key_file)?;
        Ok(VerifiedRecords { store: Store::open(&database).await?, sealer, unknown, identity })
    }

    /// Gives the pools a new generation. It follows the sweep, which relies on the last.
    pub async fn advance(
        &self,
        identity: IdentityRecord,
        store: &Store,
        sealer: &Sealer,
        keeper: &KeeperClient,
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
    pub async fn node(&self, sealer: &Sealer, keeper: &KeeperClient) -> Result<Unknown> {
        let stamps = stamps(keeper).await?;
        let is_ours = |found: &Stamp| *found == node_stamp(sealer, found.nonce);
        let is_foreign = !stamps.iter().flatten().all(is_ours)
            || stamps.contains(&None)
                && !self.directory.join(NODE_FILE).exists()
                && !kept_volumes(keeper).await?.0.is_empty();
        let unknown = self.resolve(is_foreign.then_some(Mismatch::OtherCluster), true)?;
        Ok(if self.mode == OpenMode::Check { Unknown::Delete } else { unknown })
    }

    /// Whether the database has been restored since this node last ran, and so may not know all of its volumes.
    pub async fn is_restored(store: &Store, keeper: &KeeperClient) -> Result<bool> {
        let adoption = store.adoption().await?;
        Ok(stamps(keeper).await?.iter().flatten().any(|found| found.nonce != adoption))
    }

    /// Only once the node has joined, so that a start with the wrong settings ties its pools to nothing.
    pub async fn stamp_node(store: &Store, sealer: &Sealer, keeper: &KeeperClient) -> Result<()> {
        let stamp = node_stamp(sealer, store.adoption().await?);
        if stamps(keeper).await? == [Some(stamp); 2] { Ok(()) } else { write_stamps(keeper, stamp).await }
    }

    /// Refuses a mismatch, unless this is a repair.
    fn resolve(&self, mismatch: Option<Mismatch>, was_stamped: bool) -> Result<Unknown> {
        match (self.mode, mismatch) {
            (OpenMode::Check, Some(mismatch)) => Err(mismatch).during("use the data directory"),
            (OpenMode::Check, None) if was_stamped => Ok(Unknown::DeleteIfExplained),
            (OpenMode::Repair { delete_unknown: true }, _) => Ok(Unknown::Delete),
            (OpenMode::Check | OpenMode::Repair { .. }, _) => Ok(Unknown::SetAside),
        }
    }

    /// Gives nothing if there is no database, or a repair has had to put it aside.
    fn inspect(&self, database: &Path) -> Result<Option<Inspection>> {
        let log = database.with_file_name(format!("{DATABASE_FILE}-wal"));
        loop {
            let exists = fs::metadata(database).is_ok_and(|metadata| metadata.len() > 0);
            match (exists.then(|| Inspection::of(database, self.witness)).transpose(), self.mode) {
                // The log may be all that is wrong.
                (Err(error), OpenMode::Repair { .. }) if error.is_corruption() => {
                    let has_log = fs::metadata(&log).is_ok_and(|metadata| metadata.len() > 0);
                    put_aside(if has_log { &log } else { database })?;
                }
                // SQLite would delete a log that has no database.
                (Ok(None), OpenMode::Repair { .. }) => return put_aside(&log).map(|()| None),
                (inspected, _) => return Ok(inspected?),
            }
        }
    }
}

fn node_stamp(sealer: &Sealer, adoption: u64) -> Stamp {
    Stamp { identity: sealer.identity(), generation: 0, nonce: adoption }
}

async fn stamps(keeper: &KeeperClient) -> Result<[Option<Stamp>; 2]> {
    Ok([keeper.read_stamp(PoolKind::Disks).await?, keeper.read_stamp(PoolKind::Images).await?])
}

async fn write_stamps(keeper: &KeeperClient, stamp: Stamp) -> Result<()> {
    keeper.write_stamp(PoolKind::Disks, stamp).await?;
    keeper.write_stamp(PoolKind::Images, stamp).await
}

/// The images, snapshots and drives that the pools have, and the snapshots alone.
async fn kept_volumes(keeper: &KeeperClient) -> Result<(BTreeSet<VolumeId>, Vec<VolumeId>)> {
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
