//! The database, in PostgreSQL. Nothing outside this module uses the driver.
//!
//! While PostgreSQL is away, every call waits and is sent again. So no caller ever has a commit whose
//! outcome it does not know: it learns the outcome, or its node's lease runs out and the process ends.
//! Every commit is durable, since other nodes act on it at once.

mod connection;
mod migrate;
mod parameters;
mod tls;
mod verifier;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

pub use self::connection::Address;
pub(crate) use self::connection::PostgresConnection;
use self::connection::{has_code, is_passing};
use crate::statement::{Row, Statement, Value};
use crate::{Error, Fault, random_hex};

/// A node has this many connections for its work, and one more for its lease.
pub(crate) const LANES: u32 = 8;
const RETRY_AFTER: Duration = Duration::from_millis(100);
// Raised by `take_turn`.
const COMMITTED_BEFORE: &str = "FY001";
const NO_LEASE: &str = "FY002";

#[derive(Clone, Debug)]
pub(crate) struct PostgresDatabase(Arc<ConnectionPool>);

#[derive(Debug)]
struct ConnectionPool {
    address: Address,
    term: String,
    has_renounced: AtomicBool,
    idle: Mutex<Vec<Lane>>,
    vacancies: Semaphore,
    /// Apart from the lanes, so that no amount of work holds up a renewal.
    lease: tokio::sync::Mutex<Option<PostgresConnection>>,
}

#[derive(Debug)]
struct Lane {
    number: u32,
    turn: u64,
    connection: Option<PostgresConnection>,
}

impl PostgresDatabase {
    /// Fails at once if PostgreSQL cannot be reached. Brings the schema up to date.
    pub async fn open(address: Address) -> Result<Self, Error> {
        let mut connection = address.connect().await.map_err(Error::Open)?;
        connection.require_unicode().await.map_err(Error::Open)?;
        migrate::run(&mut connection).await?;
        Ok(Self(Arc::new(ConnectionPool {
            address,
            term: random_hex::<16>(),
            has_renounced: AtomicBool::new(false),
            idle: Mutex::new((1..=LANES).map(|number| Lane { number, turn: 0, connection: None }).collect()),
            vacancies: Semaphore::new(LANES as usize),
            lease: Some(connection).into(),
        })))
    }

    /// Stands for this process in the tables.
    pub fn term(&self) -> Value {
        Value::text(&self.0.term)
    }

    /// The statement may be run more than once.
    pub fn query(
        &self,
        table: &'static str,
        statement: Statement,
    ) -> BoxFuture<'static, Result<Vec<Row>, Error>> {
        let rows = self.on_a_lane(move |pool, lane| {
            Box::pin(async move {
                loop {
                    let attempt =
                        async { pool.address.keep(&mut lane.connection).await?.query(&statement).await };
                    match attempt.await {
                        Err(fault) if is_passing(&fault) => lane.recover().await,
                        outcome => return outcome,
                    }
                }
            })
        });
        Box::pin(async move {
            let rows = rows.await.map_err(|source| Error::Read { table, source })?;
            Ok(rows.into_iter().map(|values| Row { table, values }).collect())
        })
    }

    /// Runs the statements as one transaction and, if it commits, calls `then`.
    pub fn commit(
        &self,
        mut statements: Vec<Statement>,
        then: impl FnOnce() + Send + 'static,
    ) -> BoxFuture<'static, Result<(), Fault>> {
        self.on_a_lane(move |pool, lane| {
            Box::pin(async move {
                lane.turn += 1;
                let turn = [Value::text(&pool.term), Value::number(lane.number), Value::number(lane.turn)];
                statements.insert(0, Statement::new("SELECT take_turn($1, $2, $3)", turn));
                pool.commit_once(lane, &statements).await.map(|()| then())
            })
        })
    }

    /// The lease's own connection. Work on it is tried once, and a failure or a cancellation closes it.
    pub async fn on_lease_connection<T>(
        &self,
        work: impl AsyncFnOnce(&mut PostgresConnection) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut kept = self.0.lease.lock().await;
        let mut connection = kept.take();
        let outcome = work(self.0.address.keep(&mut connection).await?).await?;
        *kept = connection;
        Ok(outcome)
    }

    /// From now on no commit is sent, and none that is asked for returns.
    pub fn renounce(&self) {
        self.0.has_renounced.store(true, Ordering::SeqCst);
    }

    /// The work has a task of its own, so that a caller who is dropped leaves no lane in mid-transaction.
    fn on_a_lane<T: Send + 'static>(
        &self,
        work: impl for<'a> FnOnce(&'a ConnectionPool, &'a mut Lane) -> BoxFuture<'a, T> + Send + 'static,
    ) -> BoxFuture<'static, T> {
        let pool = Arc::clone(&self.0);
        let task = tokio::spawn(async move {
            let _vacancy = pool.vacancies.acquire().await.expect("the semaphore is never closed");
            let idle = || pool.idle.lock().unwrap_or_else(PoisonError::into_inner);
            let mut lane = idle().pop().expect("there is a lane for each vacancy");
            let outcome = work(&pool, &mut lane).await;
            idle().push(lane);
            outcome
        });
        crate::joined(task).boxed()
    }
}

impl ConnectionPool {
    async fn commit_once(&self, lane: &mut Lane, statements: &[Statement]) -> Result<(), Fault> {
        let mut is_in_doubt = false;
        while !self.has_renounced.load(Ordering::SeqCst) {
            let connection = match self.address.keep(&mut lane.connection).await {
                Ok(connection) => connection,
                // Even a refused login says nothing about an earlier attempt.
                Err(fault) if is_in_doubt || is_passing(&fault) => {
                    lane.recover().await;
                    continue;
                }
                Err(fault) => return Err(fault),
            };
            match connection.transact(statements).await {
                Err(fault) if is_passing(&fault) => {
                    is_in_doubt = true;
                    lane.recover().await;
                }
                Err(fault) if has_code(&fault, COMMITTED_BEFORE) => return Ok(()),
                // An earlier attempt may have counted, so the caller must not undo what it made.
                Err(fault) if has_code(&fault, NO_LEASE) && is_in_doubt => break,
                Err(fault) if has_code(&fault, NO_LEASE) => return Err(Fault::NoLease),
                outcome => return outcome,
            }
        }
        std::future::pending().await
    }
}

impl Lane {
    async fn recover(&mut self) {
        self.connection = None;
        tokio::time::sleep(RETRY_AFTER).await;
    }
}
