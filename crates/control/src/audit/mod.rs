//! The audit log.
//!
//! A request fills in its [`Trail`] in memory. Before it is answered it writes the finished entries, its own among
//! them, in small batches. One task writes those that nobody waits for. A clean stop writes the rest, with the requests that are still under way.

mod queue;
mod trail;

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use forkyard_store::{AuditRecord, Batch, Durability, PageRequest, Project, SessionRecord};
use forkyard_wire::{AuditEntry, AuditList, AuditQuery, PageQuery, ProjectId, SessionId, SortOrder};
use futures_util::{Stream, stream};

use self::queue::Queue;
pub use self::trail::{Attempt, OpenTrail, Trail};
use crate::error::{During, Result, log_failure};
use crate::lists::{page_request, show};
use crate::locks::lock;
use crate::{Actor, Control, clock};

const WRITE_INTERVAL: Duration = Duration::from_millis(200);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// Few enough that a create never waits long for the database's one writer.
const WRITTEN_AT_ONCE: usize = 16;
const EXPORTED_AT_ONCE: u32 = 500;

#[derive(Debug, Default)]
pub(crate) struct Audit {
    queue: Mutex<Queue>,
    writing: tokio::sync::Mutex<()>,
    /// A search can scan the whole log, and every request needs one of the database's few readers.
    searching: tokio::sync::Mutex<()>,
}

impl Control {
    /// The entries that the actor may see, including those of every request that has been answered.
    pub async fn audit_entries(
        self: &Arc<Self>,
        home: &Project,
        actor: &Actor,
        query: &AuditQuery,
        page: &PageQuery,
    ) -> Result<AuditList> {
        let page = page_request(page)?;
        log_failure(self.write_audit().await);
        let _turn = self.audit.searching.lock().await;
        let page = self.store.audit_under(actor.role, home, query, page).await?;
        let (entries, pagination) = show(page, |record| record.entry);
        Ok(AuditList { entries, pagination })
    }

    /// All such entries up to now, oldest first, a batch at a time.
    pub async fn export_audit(
        self: Arc<Self>,
        home: Project,
        actor: &Actor,
        query: AuditQuery,
    ) -> impl Stream<Item = Result<Vec<AuditEntry>>> + use<> {
        let query = AuditQuery { until: query.until.or(Some(clock::now() + 1)), ..query };
        // So that the export's own entry comes after that time.
        tokio::time::sleep(Duration::from_millis(1)).await;
        log_failure(self.write_audit().await);
        let (role, search) = (actor.role, Arc::new((self, home, query)));
        stream::try_unfold(Some(None), move |next: Option<Option<String>>| {
            let search = Arc::clone(&search);
            async move {
                let Some(cursor) = next else { return Ok(None) };
                let (control, home, query) = &*search;
                let page =
                    PageRequest { size: EXPORTED_AT_ONCE, order: SortOrder::Asc, cursor: cursor.as_deref() };
                let _turn = control.audit.searching.lock().await;
                let page = control.store.audit_under(role, home, query, page).await?;
                let (entries, pagination) = show(page, |record| record.entry);
                Ok(Some((entries, pagination.next.map(Some))))
            }
        })
    }

    pub async fn keep_auditing(self: &Arc<Self>) -> Infallible {
        loop {
            let written = log_failure(self.write_audit().await).is_some();
            tokio::time::sleep(if written { WRITE_INTERVAL } else { PAUSE_AFTER_FAILURE }).await;
        }
    }

    /// The last thing that a server does. It writes even into the room that a full disk leaves for stops.
    pub async fn close_audit(&self) -> Result<()> {
        lock(&self.audit.queue).close(stamp, Instant::now());
        self.write_waiting(u64::MAX, Durability::Disk).await
    }

    async fn write_audit(self: &Arc<Self>) -> Result<()> {
        self.write_audit_up_to(u64::MAX).await
    }

    async fn write_audit_up_to(self: &Arc<Self>, place: u64) -> Result<()> {
        if lock(&self.audit.queue).settle(stamp, Instant::now()) == 0 {
            return Ok(());
        }
        self.to_the_end(|control| async move {
            // On a full disk entries wait in memory, and leave the database's spare room to stops and deletions.
            control.admit().await.during("write the audit log")?;
            control.write_waiting(place, Durability::Process).await
        })
        .await
    }

    /// Writes all that wait, unless an earlier turn has written the one at `place`. Only the last batch needs
    /// `durability`, which covers those before it.
    async fn write_waiting(&self, place: u64, durability: Durability) -> Result<()> {
        let _writing = self.audit.writing.lock().await;
        if lock(&self.audit.queue).is_written(place) {
            return Ok(());
        }
        let mut left = lock(&self.audit.queue).settle(stamp, Instant::now());
        while left > 0 {
            let count = left.min(WRITTEN_AT_ONCE);
            left -= count;
            let entries = lock(&self.audit.queue).oldest(count);
            let mut batch = Batch::new();
            for mut entry in entries {
                self.name_sandbox(&mut entry).await;
                batch = batch.put(&AuditRecord { kept_until: entry.at + self.config.audit_retention, entry });
            }
            let durability = if left == 0 { durability } else { Durability::Process };
            self.store.commit(batch, durability).await.during("write the audit log")?;
            lock(&self.audit.queue).written(count);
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
}

/// The actor's project and the entry's session, if it names no sandbox.
fn lone_session(entry: &AuditEntry) -> Option<(ProjectId, SessionId)> {
    let named = |kind| entry.objects.iter().find_map(|object| object.strip_prefix(kind));
    let session = named("session:").filter(|_| named("sandbox:").is_none())?;
    Some((entry.actor.as_ref()?.project_id.clone(), session.parse().ok()?))
}

/// The id sorts by time too, which keeps the entries of one millisecond in order.
fn stamp(entry: AuditEntry) -> AuditEntry {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let id = format!("aud_{:016x}{:08x}", elapsed.as_nanos(), rand::random::<u32>());
    AuditEntry { id, at: clock::now(), ..entry }
}
