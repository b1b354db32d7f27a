//! Reading and listing records. Nothing here takes a lock or changes anything.

use forkyard_store::{History, Page, PageRequest, Project, Record, SnapshotRecord};
use forkyard_wire::{
    Code, HistoryQuery, PageQuery, Pagination, SandboxList, SandboxQuery, SandboxReply, Session, SessionId,
    SessionList, SnapshotId, SnapshotList, SnapshotNode, SnapshotTree, SortOrder,
};

use crate::error::Result;
use crate::{Control, view};

/// The most siblings shown for one node of a snapshot tree.
const MAX_SIBLINGS: u32 = 20;

impl Control {
    pub async fn get_sandbox(&self, project: &Project, name: &str) -> Result<SandboxReply> {
        let sandbox = self.sandbox_record(&project.id, name).await?;
        let session = self.store.get(&sandbox.current_session).await?;
        let session = session
            .ok_or_else(|| Code::NotFound.because(format_args!("The sandbox '{name}' was deleted.")))?;
        Ok(SandboxReply { resumed: Some(false), ..self.config.reply(sandbox, session) })
    }

    pub async fn get_session(&self, project: &Project, id: &SessionId) -> Result<Session> {
        self.session_record(project, id).await.map(view::session)
    }

    pub async fn sandboxes(
        &self,
        project: &Project,
        query: &SandboxQuery,
        page: &PageQuery,
    ) -> Result<SandboxList> {
        query.check()?;
        let page = self.store.sandboxes(&project.id, query, page_request(page)?).await?;
        let (sandboxes, pagination) = show(page, |sandbox| self.config.sandbox(sandbox));
        Ok(SandboxList { sandboxes, pagination })
    }

    pub async fn sessions(
        &self,
        project: &Project,
        query: &HistoryQuery,
        page: &PageQuery,
    ) -> Result<SessionList> {
        let (sessions, pagination) = show(self.history(project, query, page).await?, view::session);
        Ok(SessionList { sessions, pagination })
    }

    pub async fn snapshots(
        &self,
        project: &Project,
        query: &HistoryQuery,
        page: &PageQuery,
    ) -> Result<SnapshotList> {
        let (snapshots, pagination) = show(self.history(project, query, page).await?, |record| record);
        Ok(SnapshotList { snapshots: self.show_snapshots(snapshots).await?, pagination })
    }

    /// Walks from a snapshot to its ancestors, or to its descendants by each one's newest child.
    pub async fn snapshot_tree(
        &self,
        project: &Project,
        from: &SnapshotId,
        page: &PageQuery,
    ) -> Result<SnapshotTree> {
        let size = page.size()? as usize;
        let anchor = self.snapshot_record(&project.id, from).await?;
        let mut snapshots = Vec::new();
        let mut ahead = self.step(&anchor, page.sort_order).await?;
        while let Some(snapshot) = ahead.take_if(|_| snapshots.len() < size) {
            ahead = self.step(&snapshot, page.sort_order).await?;
            snapshots.push(self.tree_node(snapshot).await?);
        }
        let next = ahead.and(snapshots.last()).map(|last| last.snapshot.id.to_string());
        let pagination = Pagination { count: snapshots.len(), next };
        Ok(SnapshotTree { snapshots, anchor: self.tree_node(anchor).await?, pagination })
    }

    async fn step(&self, from: &SnapshotRecord, order: SortOrder) -> Result<Option<SnapshotRecord>> {
        Ok(match (order, &from.parent) {
            (SortOrder::Asc, _) => self.store.newest_children(&from.id, 1).await?.pop(),
            (SortOrder::Desc, Some(parent)) => self.store.get(parent).await?,
            (SortOrder::Desc, None) => None,
        })
    }

    async fn tree_node(&self, snapshot: SnapshotRecord) -> Result<SnapshotNode> {
        let mut siblings = match &snapshot.parent {
            Some(parent) => self.store.newest_children(parent, MAX_SIBLINGS + 2).await?,
            None => Vec::new(),
        };
        siblings.retain(|sibling| sibling.id != snapshot.id);
        let capped = if siblings.len() > MAX_SIBLINGS as usize { "+" } else { "" };
        siblings.truncate(MAX_SIBLINGS as usize);
        Ok(SnapshotNode {
            snapshot: self.show_snapshot(snapshot).await?,
            count: format!("{}{capped}", siblings.len() + 1),
            siblings: self.show_snapshots(siblings).await?,
        })
    }

    async fn history<R: Record>(
        &self,
        project: &Project,
        query: &HistoryQuery,
        page: &PageQuery,
    ) -> Result<Page<R>> {
        let page = page_request(page)?;
        let sandbox = match &query.name {
            Some(name) => match self.store.sandbox_named(&project.id, name).await? {
                Some(sandbox) => Some(sandbox.id),
                None => return Ok(Page { records: Vec::new(), next: None }),
            },
            None => None,
        };
        let history = History {
            project: &project.id,
            sandbox: sandbox.as_ref(),
            since: query.since,
            until: query.until,
        };
        Ok(self.store.history(history, page).await?)
    }
}

pub fn page_request(query: &PageQuery) -> Result<PageRequest<'_>> {
    Ok(PageRequest { size: query.size()?, order: query.sort_order, cursor: query.cursor.as_deref() })
}

pub fn show<R, V>(page: Page<R>, view: impl Fn(R) -> V) -> (Vec<V>, Pagination) {
    let pagination = Pagination { count: page.records.len(), next: page.next };
    (page.records.into_iter().map(view).collect(), pagination)
}
