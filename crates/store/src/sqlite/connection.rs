//! Opening a connection, and running a statement on it.

use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{CachedStatement, Connection};

use super::Fault;
use crate::Error;
use crate::statement::{Row, Statement, Value};

/// How long to wait for a lock that a reader or another program holds.
const PATIENCE: Duration = Duration::from_secs(5);
const CACHED_STATEMENTS: usize = 128;

pub(super) fn open(file: &Path, settings: &str) -> Result<Connection, Fault> {
    let connection = Connection::open(file)?;
    connection.busy_timeout(PATIENCE)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    // A plan must not depend on the parameters, or its statement is compiled again for each use.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.execute_batch(settings)?;
    // The first read opens the log and loads the schema.
    connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
    Ok(connection)
}

pub(super) fn execute(connection: &Connection, statement: &Statement) -> Result<(), Fault> {
    prepare(connection, statement)?.raw_execute()?;
    Ok(())
}

pub fn query<T>(
    connection: &Connection,
    table: &'static str,
    statement: &Statement,
    decode: fn(Row) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    let unread = |source| Error::Read { table, source };
    let mut prepared = prepare(connection, statement).map_err(unread)?;
    let columns = prepared.column_count();
    let rows = prepared.raw_query().and_then(|row| (0..columns).map(|at| value(row.get_ref(at)?)).collect());
    rows.map(|values| decode(Row { table, values: values.map_err(unread)? })).collect()
}

fn prepare<'a>(connection: &'a Connection, statement: &Statement) -> Result<CachedStatement<'a>, Fault> {
    let mut prepared = connection.prepare_cached(&statement.sql)?;
    // To SQLite `$2` is a name, and it numbers names in the order of their appearance.
    for index in 1..=prepared.parameter_count() {
        let name = prepared.parameter_name(index).unwrap_or_default();
        let place = name.strip_prefix('$').and_then(|place| place.parse::<usize>().ok()?.checked_sub(1));
        match place.and_then(|place| statement.values.get(place)) {
            Some(Value::Number(number)) => prepared.raw_bind_parameter(index, number)?,
            Some(Value::Text(text)) => prepared.raw_bind_parameter(index, text)?,
            None => return Err(rusqlite::Error::InvalidParameterName(name.to_owned()).into()),
        }
    }
    Ok(prepared)
}

fn value(column: ValueRef<'_>) -> Result<Value, Fault> {
    match column {
        ValueRef::Integer(number) => Ok(Value::Number(number)),
        text => text.as_str().map(Value::text).or(Err(Fault::Mistyped)),
    }
}
