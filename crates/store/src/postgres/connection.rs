//! Opening a connection, and running statements on it.

use std::collections::HashMap;
use std::error::Error;
use std::fmt;
use std::time::Duration;

use futures_util::future::join_all;
use rustls::Error::{AlertReceived, InvalidCertificate, PeerIncompatible};
use tokio::task::AbortHandle;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::parameters::extract;
use super::tls;
use crate::Fault;
use crate::statement::{Statement, Value};

/// How long PostgreSQL may leave a packet unanswered before another connection is tried.
const PATIENCE: Duration = Duration::from_secs(3);
/// A node that is cut off in mid-transaction must not keep its rows locked.
const SETTINGS: &str = "SET idle_in_transaction_session_timeout = '3s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// Where PostgreSQL is, and how to log in.
#[derive(Clone)]
pub struct Address {
    config: Config,
    /// Each is tried if the one before it is refused.
    attempts: &'static [SslMode],
    tls: MakeRustlsConnect,
}

pub(crate) struct PostgresConnection {
    pub(super) client: Client,
    prepared: HashMap<String, tokio_postgres::Statement>,
    driver: AbortHandle,
}

impl Address {
    /// Reads the files that the URL names. Unless it says otherwise, a connection over TCP needs TLS, and a
    /// certificate that `tls` accepts.
    pub fn new(url: &str, mut tls: rustls::ClientConfig) -> Result<Self, Fault> {
        let (url, parameters) = extract(url, &tls::PARAMETERS);
        let mut config: Config = url.parse()?;
        if config.get_hosts().is_empty() {
            // The driver begins no handshake without a name.
            for address in config.get_hostaddrs().to_vec() {
                config.host(address.to_string());
            }
        }
        let is_remote = config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_)))
            || !config.get_hostaddrs().is_empty();
        let attempts = if is_remote { tls::configure(&parameters, &mut tls)? } else { &[SslMode::Disable] };
        config.application_name("forkyard").connect_timeout(PATIENCE).tcp_user_timeout(PATIENCE);
        config.keepalives_idle(PATIENCE).keepalives_interval(PATIENCE / 3);
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        Ok(Self { config, attempts, tls: MakeRustlsConnect::new(tls) })
    }

    /// Returns once PostgreSQL has answered, if only with a refusal.
    pub async fn await_answer(&self) {
        while let Err(fault) = self.connect().await
            && is_passing(&fault)
        {
            tracing::warn!("waiting for PostgreSQL: {}", with_causes(&fault));
            tokio::time::sleep(PATIENCE / 3).await;
        }
    }

    pub(super) async fn connect(&self) -> Result<PostgresConnection, Fault> {
        let (first, others) = self.attempts.split_first().expect("every sslmode has a way to connect");
        let mut outcome = self.connect_with(*first).await;
        for mode in others {
            if outcome.as_ref().is_err_and(|fault| !is_passing(fault)) {
                outcome = self.connect_with(*mode).await.map_err(|second| match outcome {
                    // The attempt with TLS is the one whose failure says more.
                    Err(first) if *mode == SslMode::Disable => first,
                    _ => second,
                });
            }
        }
        outcome
    }

    async fn connect_with(&self, mode: SslMode) -> Result<PostgresConnection, Fault> {
        let (client, driver) = self.config.clone().ssl_mode(mode).connect(self.tls.clone()).await?;
        let connection = PostgresConnection {
            client,
            prepared: HashMap::new(),
            driver: tokio::spawn(driver).abort_handle(),
        };
        connection.client.batch_execute(SETTINGS).await?;
        Ok(connection)
    }

    /// Where its Unix sockets are, if it is not reached over TCP.
    pub fn socket_directories(&self) -> Vec<std::path::PathBuf> {
        let directory = |host: &Host| if let Host::Unix(path) = host { Some(path.clone()) } else { None };
        self.config.get_hosts().iter().filter_map(directory).collect()
    }

    /// Gives the connection that is kept in `place`, making one if need be.
    pub(super) async fn keep<'a>(
        &self,
        place: &'a mut Option<PostgresConnection>,
    ) -> Result<&'a mut PostgresConnection, Fault> {
        let connection = match place.take().filter(|kept| !kept.client.is_closed()) {
            Some(kept) => kept,
            None => self.connect().await?,
        };
        Ok(place.insert(connection))
    }
}

impl PostgresConnection {
    /// In any other encoding, some records would be refused for their characters.
    pub(super) async fn require_unicode(&self) -> Result<(), Fault> {
        let encoding: String = self.client.query_one("SHOW server_encoding", &[]).await?.try_get(0)?;
        // `SQL_ASCII` keeps bytes as they come.
        if ["UTF8", "SQL_ASCII"].contains(&&*encoding) { Ok(()) } else { Err(Fault::Encoding(encoding)) }
    }

    pub async fn query(&mut self, statement: &Statement) -> Result<Vec<Vec<Value>>, Fault> {
        let (prepared, parameters) = (self.prepare(statement).await?, parameters(statement));
        let parameters: Vec<_> = parameters.iter().map(|value| &**value as &(dyn ToSql + Sync)).collect();
        let rows = self.client.query(&prepared, &parameters).await?;
        rows.iter().map(|row| (0..row.len()).map(|column| value(row, column)).collect()).collect()
    }

    /// Runs the statements as one transaction, in two round trips.
    pub async fn transact(&mut self, statements: &[Statement]) -> Result<(), Fault> {
        let begun = [Statement::new("BEGIN", [])];
        let outcome = self.pipeline(begun.iter().chain(statements).collect()).await;
        self.client.batch_execute(if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
        outcome
    }

    /// Sends them in order without waiting for one another, and gives the first failure.
    pub async fn pipeline(&mut self, statements: Vec<&Statement>) -> Result<(), Fault> {
        let mut calls = Vec::new();
        for statement in statements {
            calls.push((self.prepare(statement).await?, parameters(statement)));
        }
        let mut runs = Vec::new();
        for (prepared, parameters) in &calls {
            let parameters: Vec<_> = parameters.iter().map(|value| &**value as &(dyn ToSql + Sync)).collect();
            let client = &self.client;
            runs.push(async move { client.execute(prepared, &parameters).await });
        }
        Ok(join_all(runs).await.into_iter().try_for_each(|outcome| outcome.map(drop))?)
    }

    async fn prepare(&mut self, statement: &Statement) -> Result<tokio_postgres::Statement, Fault> {
        if let Some(prepared) = self.prepared.get(&statement.sql) {
            return Ok(prepared.clone());
        }
        let kind = |value: &Value| if let Value::Number(_) = value { Type::INT8 } else { Type::TEXT };
        let kinds: Vec<_> = statement.values.iter().map(kind).collect();
        let prepared = self.client.prepare_typed(&statement.sql, &kinds).await?;
        self.prepared.insert(statement.sql.clone(), prepared.clone());
        Ok(prepared)
    }
}

impl Drop for PostgresConnection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// PostgreSQL takes no NUL in text, so it is escaped in a way that keeps texts distinct and in order.
/// Nothing needs unescaping: what is read back is JSON, which has neither character.
fn parameters(statement: &Statement) -> Vec<Box<dyn ToSql + Send + Sync>> {
    let parameter = |value: &Value| -> Box<dyn ToSql + Send + Sync> {
        match value {
            Value::Number(number) => Box::new(*number),
            Value::Text(text) => Box::new(text.replace('\x01', "\x01\x02").replace('\0', "\x01\x01")),
        }
    };
    statement.values.iter().map(parameter).collect()
}

fn value(row: &tokio_postgres::Row, column: usize) -> Result<Value, Fault> {
    match *row.columns()[column].type_() {
        Type::INT8 => row.try_get(column).map(Value::Number),
        _ => row.try_get(column).map(Value::Text),
    }
    .or(Err(Fault::Mistyped))
}

pub(super) fn has_code(fault: &Fault, wanted: &str) -> bool {
    matches!(fault, Fault::Postgres(error) if error.code().is_some_and(|code| code.code() == wanted))
}

/// Whether the same call may succeed on a new connection.
pub(super) fn is_passing(fault: &Fault) -> bool {
    // The classes are: connection, deadlock, shutdown. The rest: too many connections, a standby, our timeout.
    const CODES: [&str; 6] = ["08", "40", "57P", "53300", "25006", "25P03"];
    let Fault::Postgres(error) = fault else { return false };
    match error.code() {
        Some(code) => CODES.iter().any(|start| code.code().starts_with(start)),
        None => {
            let cause = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
            // A certificate that one side refuses is refused again on the next connection.
            let is_refusal = |cause: &std::io::Error| {
                let tls = cause.get_ref().and_then(|cause| cause.downcast_ref());
                matches!(tls, Some(InvalidCertificate(_) | AlertReceived(_) | PeerIncompatible(_)))
            };
            error.is_closed() || cause.is_some_and(|cause| !is_refusal(cause))
        }
    }
}

/// The driver's own message names only the step that failed.
fn with_causes(fault: &Fault) -> String {
    let causes = std::iter::successors(Some(fault as &dyn Error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

// The first holds a password.
impl fmt::Debug for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Address").finish_non_exhaustive()
    }
}

impl fmt::Debug for PostgresConnection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Connection").finish_non_exhaustive()
    }
}
