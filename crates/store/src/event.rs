//! Events, which are numbered inside the commit that they are part of.
//!
//! A project's commits with events go one at a time, so whoever has seen one can see all the earlier ones.
//! No id is given out until it is on the disk, since after a power cut another event would get it.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use forkyard_model::{Event, EventType, ProjectId, SortOrder};
use tokio::sync::watch;

use crate::database::Database;
use crate::statement::{Row, Statement, Value};
use crate::{Batch, Durability, Error, Store};

const TABLE: &str = "events";
/// The id of the project's last event, or 0.
const HEAD: &str = "COALESCE(
    (SELECT max(id) FROM events WHERE project = $1), (SELECT event FROM event_horizons WHERE project = $1), 0)";
/// Few enough that removing them holds up no other commit for long.
const REMOVED_AT_ONCE: u32 = 500;

#[derive(Clone, Debug)]
pub struct EventFilter {
    pub project: ProjectId,
    pub sandbox: Option<String>,
    /// Empty for all.
    pub kinds: Vec<EventType>,
}

/// One for each project that anyone has followed, rung after each commit that has an event of it.
#[derive(Debug, Default)]
pub(crate) struct Bells(Mutex<HashMap<ProjectId, watch::Sender<()>>>);

impl Bells {
    pub fn ring(&self, projects: &[ProjectId]) {
        let bells = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        projects.iter().filter_map(|project| bells.get(project)).for_each(|bell| bell.send_replace(()));
    }
}

impl Batch {
    /// Adds an event, which gets its project's next id.
    pub fn tell(mut self, project: &ProjectId, event: &Event) -> Self {
        if !self.told.contains(project) {
            self.told.push(project.clone());
        }
        let sql = format!(
            "INSERT INTO events (project, id, at, type, sandbox, record) VALUES ($1, {HEAD} + 1, $2, $3, $4, $5)"
        );
        let values = vec![
            Value::text(project),
            Value::number(event.at),
            Value::Text(event.kind.to_string()),
            Value::optional(event.sandbox.as_ref()),
            Value::json(event),
        ];
        self.with(Statement { sql, values })
    }
}

impl Store {
    /// Changes whenever the project has new events.
    pub fn event_bell(&self, project: &ProjectId) -> watch::Receiver<()> {
        let mut bells = self.bells.0.lock().unwrap_or_else(PoisonError::into_inner);
        bells.entry(project.clone()).or_default().subscribe()
    }

    /// Rings for the events that other nodes have committed since `heads` were noted, and notes them anew.
    pub async fn hear_other_nodes(&self, heads: &mut HashMap<ProjectId, u64>) -> Result<(), Error> {
        let followed: Vec<_> = {
            let bells = self.bells.0.lock().unwrap_or_else(PoisonError::into_inner);
            bells
                .iter()
                .filter(|(_, bell)| !bell.is_closed())
                .map(|(project, _)| project.to_string())
                .collect()
        };
        if followed.is_empty() {
            return Ok(());
        }
        let sql = "SELECT to_json(followed)::TEXT, COALESCE((SELECT max(id) FROM events WHERE project = followed), 0)
            FROM unnest(string_to_array($1, ' ')) AS followed";
        let statement = Statement::new(sql, [Value::Text(followed.join(" "))]);
        let head = |row: Row| Ok((row.record::<ProjectId>(0)?, row.number(1)?));
        for (project, head) in self.database.list(TABLE, statement, head).await? {
            if heads.insert(project.clone(), head) != Some(head) {
                self.bells.ring(&[project]);
            }
        }
        Ok(())
    }

    /// The id of the project's last event, or 0.
    pub async fn event_head(&self, project: &ProjectId) -> Result<u64, Error> {
        let head = self.event_id(format!("SELECT {HEAD}"), vec![Value::text(project)]).await?;
        self.database.sync().await;
        Ok(head)
    }

    /// The id of the last event that is no longer kept, or 0.
    pub async fn event_horizon(&self, project: &ProjectId) -> Result<u64, Error> {
        let sql = "SELECT COALESCE(max(event), 0) FROM event_horizons WHERE project = $1";
        self.event_id(sql.to_owned(), vec![Value::text(project)]).await
    }

    /// Up to `count` of the events whose ids lie between `after` and `before`.
    pub async fn events(
        &self,
        filter: &EventFilter,
        [after, before]: [u64; 2],
        order: SortOrder,
        count: u32,
    ) -> Result<Vec<Event>, Error> {
        let mut values = vec![Value::text(&filter.project), Value::number(after), Value::number(before)];
        let mut parameter = |value| {
            values.push(value);
            format!("${}", values.len())
        };
        let mut sql = "SELECT id, record FROM events WHERE project = $1 AND id > $2 AND id < $3".to_owned();
        if let Some(sandbox) = &filter.sandbox {
            // Left to itself, SQLite would rather walk all the project's events than use the index.
            if let Database::Sqlite(_) = *self.database {
                sql = sql.replace("FROM events", "FROM events INDEXED BY events_by_sandbox");
            }
            sql += &format!(" AND sandbox = {}", parameter(Value::text(sandbox)));
        }
        if !filter.kinds.is_empty() {
            let kinds: Vec<_> =
                filter.kinds.iter().map(|kind| parameter(Value::Text(kind.to_string()))).collect();
            sql += &format!(" AND type IN ({})", kinds.join(", "));
        }
        let direction = if order == SortOrder::Asc { "ASC" } else { "DESC" };
        sql += &format!(" ORDER BY id {direction} LIMIT {}", parameter(Value::number(count)));

        let event = |row: Row| Ok(Event { id: row.number(0)?, ..row.record(1)? });
        let events = self.database.list(TABLE, Statement { sql, values }, event).await?;
        if !events.is_empty() {
            self.database.sync().await;
        }
        Ok(events)
    }

    /// Removes the project's events from before `time`, with their deliveries.
    pub async fn remove_events_before(&self, project: &ProjectId, time: u64) -> Result<(), Error> {
        let oldest = "SELECT COALESCE(max(id), 0)
            FROM (SELECT id, at FROM events WHERE project = $1 ORDER BY id LIMIT $2) AS oldest WHERE at < $3";
        let removals = [
            "INSERT INTO event_horizons VALUES ($1, $2) ON CONFLICT (project)
                DO UPDATE SET event = excluded.event WHERE excluded.event > event_horizons.event",
            "DELETE FROM events WHERE project = $1 AND id <= $2",
            "DELETE FROM deliveries WHERE webhook IN (SELECT id FROM webhooks WHERE project = $1) AND event <= $2",
        ];
        loop {
            let values = vec![Value::text(project), Value::number(REMOVED_AT_ONCE), Value::number(time)];
            let oldest = Statement { sql: oldest.to_owned(), values };
            let last = self.database.list(TABLE, oldest, |row| row.number(0)).await?.pop().unwrap_or(0);
            if last == 0 {
                return Ok(());
            }
            let values = vec![Value::text(project), Value::number(last)];
            let statements = removals.map(|sql| Statement { sql: sql.to_owned(), values: values.clone() });
            self.commit(statements.into_iter().fold(Batch::new(), Batch::with), Durability::Process).await?;
        }
    }

    async fn event_id(&self, sql: String, values: Vec<Value>) -> Result<u64, Error> {
        self.database.find(TABLE, Statement { sql, values }).await?.map_or(Ok(0), |row| row.number(0))
    }
}
