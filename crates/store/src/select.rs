//! Reading: a query over one table's records.

use std::fmt::Write;
use std::marker::PhantomData;

use forkyard_model::SortOrder;

use crate::statement::{Statement, Value};
use crate::{Error, Record, Store};

pub(crate) struct Select<'a, R> {
    store: &'a Store,
    statement: Statement,
    record: PhantomData<fn() -> R>,
}

impl Store {
    pub async fn get<R: Record>(&self, id: &R::Id) -> Result<Option<R>, Error> {
        self.select().equal("id", id).first().await
    }

    /// Every record of a kind that has few.
    pub async fn all<R: Record>(&self) -> Result<Vec<R>, Error> {
        self.select().sorted("id", SortOrder::Asc).all().await
    }

    pub(crate) fn select<R: Record>(&self) -> Select<'_, R> {
        let sql = format!("SELECT record FROM {} WHERE TRUE", R::TABLE);
        Select { store: self, statement: Statement { sql, values: Vec::new() }, record: PhantomData }
    }
}

impl<R: Record> Select<'_, R> {
    /// Adds a condition, in which each `?` stands for the next of `values`.
    pub fn filter(self, condition: &'static str, values: impl IntoIterator<Item = Value>) -> Self {
        self.append(&format!(" AND {condition}"), values)
    }

    pub fn equal(self, column: &'static str, text: impl AsRef<str>) -> Self {
        self.append(&format!(" AND {column} = ?"), [Value::text(text)])
    }

    pub fn name_starts(self, prefix: Option<&str>) -> Self {
        let Some(prefix) = prefix else { return self };
        // A tilde sorts after every character that a name can have.
        self.filter("name >= ? AND name < ?", [prefix.to_owned(), format!("{prefix}~")].map(Value::Text))
    }

    /// Keeps what comes after a position in the order that [`Self::sorted`] gives.
    pub fn after(self, column: &'static str, order: SortOrder, position: [Value; 2]) -> Self {
        let comparison = if order == SortOrder::Asc { '>' } else { '<' };
        self.append(&format!(" AND ({column}, id) {comparison} (?, ?)"), position)
    }

    pub fn sorted(self, column: &'static str, order: SortOrder) -> Self {
        let direction = if order == SortOrder::Asc { "ASC" } else { "DESC" };
        self.append(&format!(" ORDER BY {column} {direction}, id {direction}"), [])
    }

    pub fn limit(self, count: u32) -> Self {
        self.append(" LIMIT ?", [Value::number(count)])
    }

    /// Only for a query that an index answers at once, since it runs on the caller's thread.
    pub async fn first(self) -> Result<Option<R>, Error> {
        let Self { store, statement, .. } = self.append(" LIMIT 1", []);
        store.database.find(R::TABLE, statement).await?.map(|row| row.record(0)).transpose()
    }

    pub async fn all(self) -> Result<Vec<R>, Error> {
        self.store.database.list(R::TABLE, self.statement, |row| row.record(0)).await
    }

    /// Numbers the parameters, which is the form that both SQLite and PostgreSQL take.
    fn append(mut self, sql: &str, values: impl IntoIterator<Item = Value>) -> Self {
        let mut pieces = sql.split('?');
        self.statement.sql.extend(pieces.next());
        for (value, piece) in values.into_iter().zip(pieces) {
            self.statement.values.push(value);
            write!(self.statement.sql, "${}{piece}", self.statement.values.len())
                .expect("a string takes any text");
        }
        self
    }
}
