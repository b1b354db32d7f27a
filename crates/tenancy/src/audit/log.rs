//! Writing and searching the entries.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use derive_new::new;
use forkyard_common::{During, Operations, Result, clock, lock, log_failure};
use forkyard_model::{AuditEntry, AuditList, AuditQuery, PageQuery, ProjectId, SessionId, SortOrder};
use forkyard_storage::HostDisk;
use forkyard_store::{AuditRecord, Batch, Durability, PageRequest, ProjectRecord, SessionRecord, Store};
use futures_util::{Stream, stream};

use super::queue::AuditQueue;
use crate::access::actor::Actor;

const WRITE_INTERVAL: Duration = Duration::from_millis(200);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// Few enough that a create never waits long for the database's one writer.
const WRITTEN_AT_ONCE: usize = 16;
const EXPORTED_AT_ONCE: u32 = 500;

#[derive(Debug, new)]
pub struct AuditLog {
    store: Store,
    operations: Operations,
    disk: Arc<HostDisk>,
    audit_retention: u64,
    #[new(default)]
    queue: Mutex<AuditQueue>,
    #[new(default)]
    writing: tokio::sync::Mutex<()>,
    /// A search can scan the whole log, and every request needs one of the database's few readers.
    #[new(default)]
    searching: tokio::sync::Mutex<()>,
}

impl AuditLog {
    /// The entries that the actor may see, including those of every request that has been answered.
    pub async fn entries(
        self: &Arc<Self>,
        home: &ProjectRecord,
        actor: &Actor,
        query: &AuditQuery,
        page: &PageQuery,
    ) -> Result<AuditList> {
        let page = PageRequest::try_from(page)?;
        log_failure(self.write().await);
        let _turn = self.searching.lock().await;
        let page = self.store.audit_under(actor.role, home, query, page).await?;
        let (entries, pagination) = page.show(|record| record.entry);
        Ok(AuditList { entries, pagination })
    }

    /// All such entries up to now, oldest first, a batch at a time.
    pub async fn export(
        self: Arc<Self>,
        home: ProjectRecord,
        actor: &Actor,
        query: AuditQuery,
    ) -> impl Stream<Item = Result<Vec<AuditEntry>>> + use<> {
        let query = AuditQuery { until: query.until.or(Some(clock::now() + 1)), ..query };
        // So that the export's own entry comes after that time.
        tokio::time::sleep(Duration::from_millis(1)).await;
        log_failure(self.write().await);
        let (role, search) = (actor.role, Arc::new((self, home, query)));
        stream::try_unfold(Some(None), move |next: Option<Option<String>>| {
            let search = Arc::clone(&search);
            async move {
                let Some(cursor) = next else { return Ok(None) };
                let (this, home, query) = &*search;
                let page =
                    PageRequest { size: EXPORTED_AT_ONCE, order: SortOrder::Asc, cursor: cursor.as_deref() };
                let _turn = this.searching.lock().await;
                let page = this.store.audit_under(role, home, query, page).await?;
                let (entries, pagination) = page.show(|record| record.entry);
                Ok(Some((entries, pagination.next.map(Some))))
            }
        })
    }

    pub async fn keep_writing(self: &Arc<Self>) -> Infallible {
        loop {
            let written = log_failure(self.write().await).is_some();
            tokio::time::sleep(if written { WRITE_INTERVAL } else { PAUSE_AFTER_FAILURE }).await;
        }
    }

    /// The last thing that a server does. It writes even into the room that a full disk leaves for stops.
    pub async fn close(&self) -> Result<()> {
        self.queue().close(stamp, Instant::now());
        self.write_waiting(u64::MAX, Durability::Disk).await
    }

    async fn write(self: &Arc<Self>) -> Result<()> {
        self.write_up_to(u64::MAX).await
    }

    pub(super) async fn write_up_to(self: &Arc<Self>, place: u64) -> Result<()> {
        if self.queue().settle(stamp, Instant::now()) == 0 {
            return Ok(());
        }
        self.operations
            .run(self, |this| async move {
                // On a full disk entries wait in memory, and leave the database's spare room to stops and deletions.
                this.disk.admit().await.during("write the audit log")?;
                this.write_waiting(place, Durability::Process).await
            })
            .await
    }

    /// Writes all that wait, unless an earlier turn has written the one at `place`. Only the last batch needs
    /// `durability`, which covers those before it.
    async fn write_waiting(&self, place: u64, durability: Durability) -> Result<()> {
        let _writing = self.writing.lock().await;
        if self.queue().is_written(place) {
            return Ok(());
        }
        let mut left = self.queue().settle(stamp, Instant::now());
        while left > 0 {
            let count = left.min(WRITTEN_AT_ONCE);
            left -= count;
            let entries = self.queue().oldest(count);
            let mut batch = Batch::new();
            for mut entry in entries {
                self.name_sandbox(&mut entry).await;
                batch = batch.put(&AuditRecord { kept_until: entry.at + self.audit_retention, entry });
            }
            let durability = if left == 0 { durability } else { Durability::Process };
            self.store.commit(batch, durability).await.during("write the audit log")?;
            self.queue().written(count);
        }
        Ok(())
    }

    /// Adds the sandbox of a session that has stopped, so that a search by name finds the entry.
    async fn name_sandbox(&self, entry: &mut AuditEntry) {
        if let Some((project, id)) = lone_session(entry)
            && let Ok(Some(session)) = self.store.get::<SessionRecord>(&id).await
            && session.project == project
        {
            entry.objects.push(format!("sandbox:{}", session.sandbox_name));
        }
    }

    pub async fn expire(&self) {
        let now = clock::for_expiry();
        let removed = self.store.remove_audit_before(now.saturating_sub(self.audit_retention), now).await;
        if let Some(count @ 1..) = log_failure(removed.map_err(Into::into)) {
            tracing::info!("{count} entries of the audit log have expired");
        }
    }

    pub(super) fn queue(&self) -> MutexGuard<'_, AuditQueue> {
        lock(&self.queue)
    }
}

/// The actor's project and the entry's session, if it names no sandbox.
pub(super) fn lone_session(entry: &AuditEntry) -> Option<(ProjectId, SessionId)> {
    let named = |kind| entry.objects.iter().find_map(|object| object.strip_prefix(kind));
    let session = named("session:").filter(|_| named("sandbox:").is_none())?;
    Some((entry.actor.as_ref()?.project_id.clone(), session.parse().ok()?))
}

/// The id sorts by time too, which keeps the entries of one millisecond in order.
pub(super) fn stamp(entry: AuditEntry) -> AuditEntry {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let id = format!("aud_{:016x}{:08x}", elapsed.as_nanos(), rand::random::<u32>());
    AuditEntry { id, at: clock::now(), ..entry }
}
