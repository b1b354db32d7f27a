//! What start-up does with the volumes and the output that no record names.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use forkyard_common::{During, Result, log_failure, or_absent};
use forkyard_protocol::keeper::{Filter, VolumeId, VolumeKind};
use forkyard_runtime::KeeperClient;
use forkyard_store::{SessionRecord, SnapshotRecord, Store};

/// In the server's directory.
const OUTPUT_SET_ASIDE: &str = "output-set-aside";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    /// A node's volumes are copies, or the operator has asked for this.
    Delete,
    /// The records are known to be the latest, so they can tell what a crash has left.
    DeleteIfExplained,
    /// The records may be older than the pools. Only what they show to have ended is deleted.
    SetAside,
}

#[derive(Debug)]
pub struct Sweep<'a> {
    pub keeper: &'a KeeperClient,
    pub store: &'a Store,
    pub unknown: Unknown,
    /// Those that have the only copy of what their sessions wrote.
    pub unsaved: HashSet<VolumeId>,
}

impl Sweep<'_> {
    pub async fn run(&self, kind: VolumeKind, recorded: &HashSet<VolumeId>) -> Result<()> {
        let list = async |filter| self.keeper.volumes(kind, filter).await.map(HashSet::<VolumeId>::from_iter);
        let (all, aside) = (list(Filter::All).await?, list(Filter::SetAside).await?);
        for id in aside.intersection(recorded) {
            tracing::info!("the records name {id} again");
            self.keeper.set_aside(kind, id.clone(), false).await?;
        }
        let is_read_only = matches!(kind, VolumeKind::Image | VolumeKind::Snapshot | VolumeKind::Version);
        let whole = if is_read_only { list(Filter::Sealed).await? } else { all.clone() };
        let unclaimed = match self.unknown {
            Unknown::DeleteIfExplained => self.store.unclaimed_volumes().await?,
            Unknown::Delete | Unknown::SetAside => HashSet::new(),
        };
        for id in all.difference(&aside).filter(|id| !recorded.contains(id) || !whole.contains(id)) {
            let is_leftover =
                !whole.contains(id) || unclaimed.contains(id) || self.is_spent(kind, id).await?;
            // A crash can also leave a volume's directory with no volume in it.
            if is_leftover || !self.keeper.set_aside(kind, id.clone(), true).await? {
                tracing::info!("removing the leftover volume {id}");
                log_failure(self.keeper.delete(kind, id.clone()).await);
            } else {
                tracing::warn!(
                    "no record names the {} {id}, so it is set aside; see `forkyard pool set-aside`",
                    kind.noun()
                );
            }
        }
        Ok(())
    }

    /// Output that has no session would be taken for expired. It waits in a directory beside the rest instead.
    pub async fn run_on_output(&self, output: &Path) -> Result<()> {
        if self.unknown != Unknown::SetAside {
            return Ok(());
        }
        let (aside, action) = (output.with_file_name(OUTPUT_SET_ASIDE), "set output aside");
        for (from, to, if_recorded) in [(aside.as_path(), output, true), (output, &aside, false)] {
            for entry in or_absent(fs::read_dir(from).and_then(Iterator::collect::<io::Result<Vec<_>>>))
                .during(action)?
            {
                let Ok(id) = entry.file_name().to_string_lossy().parse() else { continue };
                if self.store.get::<SessionRecord>(&id).await?.is_some() == if_recorded {
                    let moved = fs::create_dir_all(to)
                        .and_then(|()| fs::rename(entry.path(), to.join(entry.file_name())));
                    log_failure(moved.during(action));
                }
            }
        }
        Ok(())
    }

    async fn is_spent(&self, kind: VolumeKind, id: &VolumeId) -> Result<bool> {
        Ok(match (self.unknown, kind) {
            _ if self.unsaved.contains(id) => false,
            (Unknown::Delete, _) => true,
            // A disk that must outlast a power cut has its session on the host's disk before it runs anything.
            // A single server makes a version only to upload it.
            (Unknown::DeleteIfExplained, VolumeKind::Disk | VolumeKind::Version) => true,
            (_, VolumeKind::Disk) => {
                let Ok(id) = id.as_str().parse() else { return Ok(false) };
                self.store.get::<SessionRecord>(&id).await?.is_some_and(|session| session.stopped().is_some())
            }
            (_, VolumeKind::Snapshot) => {
                let Ok(id) = id.as_str().parse() else { return Ok(false) };
                self.store.get::<SnapshotRecord>(&id).await?.is_some_and(|snapshot| snapshot.deleted)
            }
            _ => false,
        })
    }
}
