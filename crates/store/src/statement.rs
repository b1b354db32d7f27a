//! What passes between the queries and the database: statements go in, and rows come out.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Fault};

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

    pub(crate) fn json(value: &impl Serialize) -> Self {
        Self::Text(serde_json::to_string(value).expect("a record has only text for keys"))
    }

    /// Absence is stored as empty text, which sorts and compares more simply than `NULL`.
    pub(crate) fn optional(text: Option<impl AsRef<str>>) -> Self {
        text.map_or(Self::Text(String::new()), Self::text)
    }
}

/// SQL and its parameters.
///
/// The SQL is assembled from this crate's own `&'static str`s. Everything else is a parameter,
/// for which `$1` stands for the first value.
#[derive(Clone, Debug)]
pub(crate) struct Statement {
    pub sql: String,
    pub values: Vec<Value>,
}

impl Statement {
    pub fn new(sql: &str, values: impl IntoIterator<Item = Value>) -> Self {
        Self { sql: sql.to_owned(), values: values.into_iter().collect() }
    }

    /// For PostgreSQL: transactions that have this with the same name go one after another from there on.
    pub fn turn_at(name: impl AsRef<str>) -> Self {
        Self::new("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", [Value::text(name)])
    }
}

/// One row of a query's answer.
#[derive(Debug)]
pub(crate) struct Row {
    /// Named in errors.
    pub table: &'static str,
    pub values: Vec<Value>,
}

impl Row {
    pub fn number(&self, column: usize) -> Result<u64, Error> {
        match self.values.get(column) {
            Some(Value::Number(number)) => Ok(number.cast_unsigned()),
            _ => Err(self.mistyped()),
        }
    }

    pub fn record<R: DeserializeOwned>(&self, column: usize) -> Result<R, Error> {
        let Some(Value::Text(json)) = self.values.get(column) else { return Err(self.mistyped()) };
        serde_json::from_str(json).map_err(|source| Error::Decode { table: self.table, source })
    }

    fn mistyped(&self) -> Error {
        Error::Read { table: self.table, source: Fault::Mistyped }
    }
}
