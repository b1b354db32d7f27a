//! Writing: a batch of changes takes effect whole or not at all.

use forkyard_wire::ProjectId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AssertSqlSafe, Connection};

use crate::{Error, Store};

/// Something that has a table of its own.
pub trait Record: Serialize + DeserializeOwned {
    const TABLE: &'static str;
    type Id: AsRef<str> + ?Sized;

    fn id(&self) -> &Self::Id;

    /// The columns other than `id` and `record`.
    fn columns(&self) -> Vec<(&'static str, Value)> {
        Vec::new()
    }
}

/// What a column holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Number(i64),
    Text(String),
}

impl Value {
    pub(crate) fn text(text: impl AsRef<str>) -> Self {
        Self::Text(text.as_ref().to_owned())
    }

    pub(crate) fn number(number: impl Into<u64>) -> Self {
        Self::Number(i64::try_from(number.into()).unwrap_or(i64::MAX))
    }

    /// Absence is stored as empty text, which sorts and compares more simply than `NULL`.
    pub(crate) fn optional(text: Option<impl AsRef<str>>) -> Self {
        text.map_or(Self::Text(String::new()), Self::text)
    }
}

/// SQL and its parameters.
///
/// The SQL is assembled from this crate's own `&'static str`s. Everything else is a parameter.
#[derive(Clone, Debug)]
pub(crate) struct Statement {
    pub sql: String,
    pub values: Vec<Value>,
}

impl Statement {
    pub fn into_query(self) -> Query<'static, Any, AnyArguments> {
        self.values.into_iter().fold(sqlx::query(AssertSqlSafe(self.sql)), |query, value| match value {
            Value::Number(number) => query.bind(number),
            Value::Text(text) => query.bind(text),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Survives the death of the server. A power cut may undo it.
    Process,
    /// Survives a power cut, as does every batch before it.
    Disk,
}

#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Batch {
    statements: Vec<Statement>,
    /// The projects that it has events of.
    pub(crate) told: Vec<ProjectId>,
}

impl Batch {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the record, or replaces the one with its id.
    pub fn put<R: Record>(self, record: &R) -> Self {
        let json = serde_json::to_string(record).expect("a record has only text for keys");
        let (names, mut values): (Vec<_>, Vec<_>) =
            record.columns().into_iter().chain([("record", Value::Text(json))]).unzip();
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

    pub(crate) fn with(mut self, statement: Statement) -> Self {
        self.statements.push(statement);
        self
    }

    pub(crate) fn statement(mut self, sql: String) -> Self {
        self.statements.push(Statement { sql, values: Vec::new() });
        self
    }

    pub(crate) async fn run(self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        match <[Statement; 1]>::try_from(self.statements) {
            Ok([statement]) => statement.into_query().execute(connection).await.map(drop),
            Err(statements) => {
                let mut transaction = connection.begin().await?;
                for statement in statements {
                    statement.into_query().execute(&mut *transaction).await?;
                }
                transaction.commit().await
            }
        }
    }
}

impl Store {
    pub async fn commit(&self, mut batch: Batch, durability: Durability) -> Result<(), Error> {
        let told = std::mem::take(&mut batch.told);
        self.writer.lock().await.commit(batch, durability).await.map_err(Error::Write)?;
        self.bells.ring(&told);
        Ok(())
    }

    /// Commits one record with [`Durability::Process`].
    pub async fn put(&self, record: &impl Record) -> Result<(), Error> {
        self.commit(Batch::new().put(record), Durability::Process).await
    }
}
