//! Telling which part of a data directory is out of place. No I/O.

use std::collections::BTreeSet;

use forkyard_common::Error;
use forkyard_protocol::keeper::VolumeId;
use forkyard_protocol::storage::{PoolKind, Stamp};
use forkyard_store::{IdentityRecord, Inspection};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("server/records.db is missing or empty")]
    NoRecords,
    #[error("server/records.db is another server's")]
    OtherRecords,
    #[error("server/records.db is older than the pools, or has lost its log, server/records.db-wal")]
    OlderRecords,
    #[error("server/sealing-key is not the key of these records")]
    OtherKey,
    #[error("{} is another server's, or that of a copy which has run since", .0.path())]
    OtherPool(PoolKind),
    #[error("{} is older than the records", .0.path())]
    OlderPool(PoolKind),
    #[error("the pools lack {count} of the volumes that the records name, such as {example}")]
    MissingVolumes { count: usize, example: VolumeId },
    #[error("the pools are those of another cluster, or of a single server")]
    OtherCluster,
}

/// What is wrong with the data directory, if that is the cause of the error.
pub fn damage(error: &Error) -> Option<String> {
    match error {
        _ if error.is_corruption() => Some(format!("server/records.db is corrupt ({})", error.chain())),
        Error::Fault { cause, .. } => cause.downcast_ref::<Mismatch>().map(Mismatch::to_string),
        Error::Refused(_) => None,
    }
}

pub(super) struct FoundKey {
    pub identity: u64,
    /// Whether the records hold sealed values, and it opens none.
    pub is_refuted: bool,
}

pub(super) struct FoundParts {
    pub records: Option<Inspection>,
    /// Absent if its file is, or holds no key.
    pub key: Option<FoundKey>,
    pub stamps: [Option<Stamp>; 2],
    /// The images, snapshots and drives in the pools.
    pub volumes: BTreeSet<VolumeId>,
    pub snapshots: Vec<VolumeId>,
}

impl FoundParts {
    pub fn mismatch(&self) -> Option<Mismatch> {
        let Some(records) = &self.records else {
            return (self.stamps != [None; 2] || !self.volumes.is_empty()).then_some(Mismatch::NoRecords);
        };
        let Some(key) = &self.key else { return Some(Mismatch::OtherKey) };
        let identity = records.identity.clone().unwrap_or_default();
        let mismatch = match identity.next.or(identity.stamp) {
            Some(latest) => self.against_stamp(key, &identity, latest),
            None => self.without_stamp(key, records),
        };
        let missing = &(&records.volumes - &self.volumes) - &identity.lost;
        let missing = missing
            .first()
            .cloned()
            .map(|example| Mismatch::MissingVolumes { count: missing.len(), example });
        mismatch.or(records.is_behind.then_some(Mismatch::OlderRecords)).or(missing)
    }

    fn against_stamp(&self, key: &FoundKey, records: &IdentityRecord, latest: Stamp) -> Option<Mismatch> {
        if key.identity != latest.identity {
            let pools_agree = self.stamps.iter().flatten().any(|pool| pool.identity == key.identity);
            return Some(if pools_agree { Mismatch::OtherRecords } else { Mismatch::OtherKey });
        }
        let fits = |pool: Option<Stamp>| pool == records.stamp || pool == Some(latest);
        let (kind, pool) = PoolKind::ALL.into_iter().zip(self.stamps).find(|(_, pool)| !fits(*pool))?;
        Some(match pool.filter(|pool| pool.identity == latest.identity) {
            Some(pool) if pool.generation > latest.generation => Mismatch::OlderRecords,
            Some(pool) if pool.generation < latest.generation => Mismatch::OlderPool(kind),
            _ => Mismatch::OtherPool(kind),
        })
    }

    /// Records of format 1 or 2 are judged by what they hold.
    fn without_stamp(&self, key: &FoundKey, records: &Inspection) -> Option<Mismatch> {
        if key.is_refuted {
            return Some(Mismatch::OtherKey);
        }
        // A crash can leave a snapshot that was never on record, but then it leaves its session unfinished too.
        let is_unknown = |id| !records.volumes.contains(id) && !records.deleted_snapshots.contains(id);
        let has_more = !records.has_unfinished_sessions && self.snapshots.iter().any(is_unknown);
        (has_more || self.stamps != [None; 2]).then_some(Mismatch::OlderRecords)
    }
}
