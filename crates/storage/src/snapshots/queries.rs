//! Describing and listing snapshots. Nothing here takes a lock or changes anything.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Records, Result, clock};
use forkyard_model::{HistoryFilter, PageQuery, ProjectId, SnapshotId, SortOrder};
use forkyard_store::{Page, ProjectRecord, SnapshotRecord, Store};

use super::replication::Replication;

/// The most siblings shown for one node of a snapshot tree.
const MAX_SIBLINGS: u32 = 20;

#[derive(Clone, Debug)]
pub struct SnapshotInfo {
    pub record: SnapshotRecord,
    /// It has neither been deleted nor expired.
    pub is_usable: bool,
    /// Whether it would outlast its host, if it is usable and there are other hosts.
    pub is_safe: Option<bool>,
}

/// A snapshot with the others that have its parent.
#[derive(Debug)]
pub struct Siblings {
    pub snapshot: SnapshotInfo,
    /// Newest first.
    pub others: Vec<SnapshotInfo>,
    /// There are more than these.
    pub is_cut: bool,
}

#[derive(Debug)]
pub struct SnapshotWalk {
    pub anchor: Siblings,
    /// Nearest first.
    pub steps: Vec<Siblings>,
    /// Where to go on from, unless the walk has reached the end.
    pub next: Option<SnapshotId>,
}

#[derive(Debug, new)]
pub struct SnapshotQueries {
    store: Store,
    replication: Arc<dyn Replication>,
}

impl SnapshotQueries {
    pub async fn get(&self, project: &ProjectRecord, id: &SnapshotId) -> Result<SnapshotInfo> {
        self.describe(self.store.snapshot_record(&project.id, id).await?).await
    }

    /// For a reply that tells of a new snapshot. By default it is safe by then, unless it cannot be.
    pub async fn report(&self, project: &ProjectId, id: &SnapshotId) -> Result<SnapshotInfo> {
        self.replication.await_reportable(id).await?;
        self.describe(self.store.snapshot_record(project, id).await?).await
    }

    pub async fn list(
        &self,
        project: &ProjectRecord,
        filter: &HistoryFilter,
        page: &PageQuery,
    ) -> Result<Page<SnapshotInfo>> {
        let Page { records, next } = self.store.history_of(project, filter, page).await?;
        Ok(Page { records: self.describe_all(records).await?, next })
    }

    /// Walks from a snapshot to its ancestors, or to its descendants by each one's newest child.
    pub async fn walk(
        &self,
        project: &ProjectRecord,
        from: &SnapshotId,
        page: &PageQuery,
    ) -> Result<SnapshotWalk> {
        let size = page.size()? as usize;
        let anchor = self.store.snapshot_record(&project.id, from).await?;
        let mut snapshots = Vec::new();
        let mut ahead = self.step(&anchor, page.sort_order).await?;
        while let Some(snapshot) = ahead.take_if(|_| snapshots.len() < size) {
            ahead = self.step(&snapshot, page.sort_order).await?;
            snapshots.push(self.siblings_of(snapshot).await?);
        }
        let next = ahead.and(snapshots.last()).map(|last| last.snapshot.record.id.clone());
        Ok(SnapshotWalk { anchor: self.siblings_of(anchor).await?, steps: snapshots, next })
    }

    async fn step(&self, from: &SnapshotRecord, order: SortOrder) -> Result<Option<SnapshotRecord>> {
        Ok(match (order, &from.parent) {
            (SortOrder::Asc, _) => self.store.newest_children(&from.id, 1).await?.pop(),
            (SortOrder::Desc, Some(parent)) => self.store.get(parent).await?,
            (SortOrder::Desc, None) => None,
        })
    }

    async fn siblings_of(&self, snapshot: SnapshotRecord) -> Result<Siblings> {
        let mut siblings = match &snapshot.parent {
            Some(parent) => self.store.newest_children(parent, MAX_SIBLINGS + 2).await?,
            None => Vec::new(),
        };
        siblings.retain(|sibling| sibling.id != snapshot.id);
        let is_cut = siblings.len() > MAX_SIBLINGS as usize;
        siblings.truncate(MAX_SIBLINGS as usize);
        Ok(Siblings {
            snapshot: self.describe(snapshot).await?,
            others: self.describe_all(siblings).await?,
            is_cut,
        })
    }

    pub async fn describe(&self, record: SnapshotRecord) -> Result<SnapshotInfo> {
        Ok(self.describe_all(vec![record]).await?.remove(0))
    }

    async fn describe_all(&self, records: Vec<SnapshotRecord>) -> Result<Vec<SnapshotInfo>> {
        let safe = self.replication.safe_among(&records).await?;
        let describe = |record: SnapshotRecord| {
            let is_usable = record.is_usable(clock::for_expiry());
            let is_safe = safe.as_ref().filter(|_| is_usable).map(|safe| safe.contains(&record.id));
            SnapshotInfo { record, is_usable, is_safe }
        };
        Ok(records.into_iter().map(describe).collect())
    }
}
