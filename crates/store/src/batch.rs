//! Writing: a batch of changes takes effect whole or not at all.

use std::sync::Arc;

use forkyard_model::ProjectId;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database::Database;
use crate::statement::{Statement, Value};
use crate::{Durability, Error, Store};

/// Something that has a table of its own.
pub trait Record: Serialize + DeserializeOwned + Send + 'static {
    const TABLE: &'static str;
    type Id: AsRef<str> + ?Sized;

    fn id(&self) -> &Self::Id;

    /// The columns other than `id` and `record`.
    fn columns(&self) -> Vec<(&'static str, Value)> {
        Vec::new()
    }
}

#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Batch {
    pub(crate) statements: Vec<Statement>,
    /// The projects that it has events of.
    pub(crate) told: Vec<ProjectId>,
}

impl Batch {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the record, or replaces the one with its id.
    pub fn put<R: Record>(self, record: &R) -> Self {
        let (names, mut values): (Vec<_>, Vec<_>) =
            record.columns().into_iter().chain([("record", Value::json(record))]).unzip();
        values.push(Value::text(record.id()));
        let places: Vec<_> = (1..=values.len()).map(|place| format!("${place}")).collect();
        let updates: Vec<_> = names.iter().map(|name| format!("{name} = excluded.{name}")).collect();
        let sql = format!(
            "INSERT INTO {} ({}, id) VALUES ({}) ON CONFLICT (id) DO UPDATE SET {}",
            R::TABLE,
            names.join(", "),
            places.join(", "),
            updates.join(", "),
        );
        self.with(Statement { sql, values })
    }

    /// Removes the record. A sandbox takes its sessions along, and a session its commands.
    pub fn remove<R: Record>(self, record: &R) -> Self {
        let sql = format!("DELETE FROM {} WHERE id = $1", R::TABLE);
        self.with(Statement { sql, values: vec![Value::text(record.id())] })
    }

    pub fn and(mut self, other: Self) -> Self {
        self.statements.extend(other.statements);
        self.told.extend(other.told);
        self
    }

    pub(crate) fn with(mut self, statement: Statement) -> Self {
        self.statements.push(statement);
        self
    }
}

impl Store {
    /// If the caller is dropped, the batch either has no effect or is carried through, bells included.
    pub async fn commit(&self, batch: Batch, durability: Durability) -> Result<(), Error> {
        let Batch { statements, mut told } = batch;
        told.sort_unstable();
        told.dedup();
        let (bells, projects) = (Arc::clone(&self.bells), told.clone());
        let ring = move || bells.ring(&projects);
        let committed = match &*self.database {
            Database::Sqlite(database) => database.commit(statements, durability, ring).await,
            // The commits that number one project's events go one at a time.
            Database::Postgres(database) => {
                database.commit(told.iter().map(Statement::turn_at).chain(statements).collect(), ring).await
            }
        };
        committed.map_err(Error::Write)
    }

    /// Commits one record with [`Durability::Process`].
    pub async fn put(&self, record: &impl Record) -> Result<(), Error> {
        self.commit(Batch::new().put(record), Durability::Process).await
    }
}
