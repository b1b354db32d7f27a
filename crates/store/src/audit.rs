//! The audit log. The database itself refuses to change an entry, or to delete one before its time.

use forkyard_model::{AuditEntry, AuditQuery, Role, SortOrder};
use serde::{Deserialize, Serialize};

use crate::statement::Value;
use crate::{Batch, Durability, Error, Page, PageRequest, ProjectRecord, Record, Store};

/// Few enough that removing them holds up no other commit for long.
const REMOVED_AT_ONCE: u32 = 100;
/// The kinds of object that roles above `admin` can reach outside their own environment.
const WIDER_KINDS: [&str; 3] = ["key:", "project:", "team:"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditRecord {
    pub entry: AuditEntry,
    pub kept_until: u64,
}

impl AuditRecord {
    /// An admin may share an environment with an owner or an operator, and must not learn through it of
    /// the keys, projects and teams that those manage.
    fn least_reader(&self) -> Role {
        let is_wide = |object: &String| WIDER_KINDS.iter().any(|kind| object.starts_with(kind));
        match &self.entry.actor {
            Some(actor) if self.entry.objects.iter().any(is_wide) => actor.role.max(Role::Admin),
            Some(_) => Role::Admin,
            None => Role::Operator,
        }
    }
}

impl Record for AuditRecord {
    const TABLE: &'static str = "audit";
    type Id = str;

    fn id(&self) -> &str {
        &self.entry.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        let (entry, actor) = (&self.entry, self.entry.actor.as_ref());
        vec![
            ("at", Value::number(entry.at)),
            ("kept_until", Value::number(self.kept_until)),
            ("team", Value::optional(actor.map(|actor| &actor.team_id))),
            ("project", Value::optional(actor.map(|actor| &actor.project_id))),
            ("reader", Value::Text(self.least_reader().to_string())),
            ("key_id", Value::optional(actor.and_then(|actor| actor.key_id.as_ref()))),
            ("actor", Value::optional(actor.map(|actor| &actor.name))),
            ("action", Value::text(&entry.action)),
            ("objects", Value::Text(format!(" {} ", entry.objects.join(" ")))),
            ("outcome", Value::Text(entry.outcome.to_string())),
        ]
    }
}

impl Store {
    /// The entries that a key with `role` in `home` may see.
    pub async fn audit_under(
        &self,
        role: Role,
        home: &ProjectRecord,
        query: &AuditQuery,
        page: PageRequest<'_>,
    ) -> Result<Page<AuditRecord>, Error> {
        let mut select = match role {
            Role::Operator => self.select(),
            Role::Owner => self.select().equal("team", &home.team),
            _ => self.select().equal("project", &home.id),
        };
        for higher in Role::ALL.into_iter().filter(|other| *other > role) {
            select = select.filter("reader <> ?", [Value::Text(higher.to_string())]);
        }
        if let Some(actor) = query.actor.as_deref().map(str::trim) {
            select = select.filter("? IN (key_id, actor)", [Value::text(actor)]);
        }
        if let Some(action) = query.action.as_deref().map(str::trim) {
            let start = format!("{}.", action.to_lowercase());
            select = select.filter("instr(lower(action) || '.', ?) = 1", [Value::Text(start)]);
        }
        if let Some(object) = query.object.as_deref().map(str::trim) {
            let spellings = [format!(" {object} "), format!(":{object} ")].map(Value::Text);
            select = select.filter("(instr(objects, ?) > 0 OR instr(objects, ?) > 0)", spellings);
        }
        if let Some(outcome) = query.outcome {
            select = select.equal("outcome", outcome.to_string());
        }
        // SQLite could start from a bound rather than from the cursor, and walk the earlier pages again.
        let bounds = match (page.cursor, page.order) {
            (None, _) => "at >= ? AND at < ?",
            (Some(_), SortOrder::Asc) => "+at >= ? AND at < ?",
            (Some(_), SortOrder::Desc) => "at >= ? AND +at < ?",
        };
        let times = [query.since.unwrap_or(0), query.until.unwrap_or(u64::MAX)].map(Value::number);
        select.filter(bounds, times).page("at", page).await
    }

    /// Removes the entries from before `time`, but for those that were promised a life beyond `now`.
    /// Gives their number.
    pub async fn remove_audit_before(&self, time: u64, now: u64) -> Result<usize, Error> {
        let mut removed = 0;
        loop {
            let select = self.select().filter("at < ? AND kept_until < ?", [time, now].map(Value::number));
            let old: Vec<AuditRecord> =
                select.sorted("at", SortOrder::Asc).limit(REMOVED_AT_ONCE).all().await?;
            if old.is_empty() {
                return Ok(removed);
            }
            removed += old.len();
            self.commit(old.iter().fold(Batch::new(), Batch::remove), Durability::Process).await?;
        }
    }
}
