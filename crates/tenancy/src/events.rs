//! Listing and following a project's events.
//!
//! Every reader reads the database from a position of its own. So nothing is buffered for a slow one,
//! and resuming is the same as carrying on.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Result, clock, refuse};
use forkyard_model::{Code, Event, EventList, EventPage, EventQuery, Pagination, ProjectId, SortOrder};
use forkyard_store::{EventFilter, ProjectRecord, Store};
use tokio::sync::watch;

const READ_AT_ONCE: u32 = 200;

/// One reader's way through the events.
#[derive(Debug)]
pub struct Feed {
    log: Arc<EventLog>,
    filter: EventFilter,
    position: u64,
    bell: watch::Receiver<()>,
}

#[derive(Debug, new)]
pub struct EventLog {
    store: Store,
    event_retention: u64,
}

impl EventLog {
    pub async fn list(
        &self,
        project: &ProjectRecord,
        query: &EventQuery,
        page: &EventPage,
    ) -> Result<EventList> {
        let (size, order) = (page.size()?, page.sort_order.unwrap_or(SortOrder::Asc));
        let cursor = page.cursor.as_deref().map(str::parse::<u64>).transpose();
        let after = query.after.unwrap_or(0);
        let between = match (cursor.or(Err(forkyard_store::Error::Cursor))?, order) {
            (Some(cursor), SortOrder::Asc) => [after.max(cursor), u64::MAX],
            (cursor, _) => [after, cursor.unwrap_or(u64::MAX)],
        };
        let mut events = self.store.events(&filter(project, query)?, between, order, size + 1).await?;
        if between[0] != 0 {
            self.require_position(&project.id, between[0]).await?;
        }
        let more = events.len() > size as usize;
        events.truncate(size as usize);
        let next = events.last().filter(|_| more).map(|last| last.id.to_string());
        Ok(EventList { pagination: Pagination { count: events.len(), next }, events })
    }

    /// Without `after`, it begins with the next event to come.
    pub async fn follow(self: &Arc<Self>, project: &ProjectRecord, query: &EventQuery) -> Result<Feed> {
        let position = match query.after {
            None => self.store.event_head(&project.id).await?,
            Some(0) => self.store.event_horizon(&project.id).await?,
            Some(after) => self.require_position(&project.id, after).await.map(|()| after)?,
        };
        Ok(self.feed(filter(project, query)?, position))
    }

    pub fn feed(self: &Arc<Self>, filter: EventFilter, position: u64) -> Feed {
        let mut bell = self.store.event_bell(&filter.project);
        bell.mark_changed();
        Feed { log: Arc::clone(self), filter, position, bell }
    }

    pub async fn expire(&self) -> Result<()> {
        let time = clock::for_expiry().saturating_sub(self.event_retention);
        for project in self.store.all::<ProjectRecord>().await? {
            let before = self.store.event_horizon(&project.id).await?;
            self.store.remove_events_before(&project.id, time).await?;
            if let count @ 1.. = self.store.event_horizon(&project.id).await?.saturating_sub(before) {
                tracing::info!("{count} events of {} have expired", project.id);
            }
        }
        Ok(())
    }

    /// Refuses a position from which reading on would skip events unnoticed.
    async fn require_position(&self, project: &ProjectId, after: u64) -> Result<()> {
        let head = self.store.event_head(project).await?;
        if after > head {
            let message =
                format_args!("There is no event {after}: this project's last is {head}. {START_AGAIN}");
            return refuse(Code::CursorExpired, message);
        }
        self.require_kept(project, after).await
    }

    async fn require_kept(&self, project: &ProjectId, after: u64) -> Result<()> {
        let horizon = self.store.event_horizon(project).await?;
        if after < horizon {
            let message = format_args!("The events up to {horizon} are no longer kept. {START_AGAIN}");
            return refuse(Code::CursorExpired, message);
        }
        Ok(())
    }
}

const START_AGAIN: &str = "With `after` 0, reading starts again from the oldest that is kept.";

impl Feed {
    /// Every event up to this id has been given out, or is not wanted.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Waits for the next events. Dropping the future loses none.
    pub async fn next(&mut self) -> Result<Vec<Event>> {
        loop {
            // A clone waits, and only a read that has finished counts as having heard the bell.
            let mut bell = self.bell.clone();
            bell.changed().await.expect("the store keeps its bells");
            let (store, project) = (&self.log.store, &self.filter.project);
            let head = store.event_head(project).await?;
            let events =
                store.events(&self.filter, [self.position, head + 1], SortOrder::Asc, READ_AT_ONCE).await?;
            // Asked last, since retention may have removed some during the read.
            self.log.require_kept(project, self.position).await?;
            match events.get(READ_AT_ONCE as usize - 1) {
                Some(last) => self.position = last.id,
                None => (self.position, self.bell) = (head, bell),
            }
            if !events.is_empty() {
                return Ok(events);
            }
        }
    }
}

fn filter(project: &ProjectRecord, query: &EventQuery) -> Result<EventFilter> {
    let sandbox = query.sandbox.as_deref().map(|name| name.trim().to_owned());
    Ok(EventFilter { project: project.id.clone(), sandbox, kinds: query.kinds()? })
}
