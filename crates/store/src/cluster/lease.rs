//! Nodes. One is a member for as long as its row is there, and its id is never used again after that.
//!
//! Leases are timed by PostgreSQL's clock alone.

use std::net::SocketAddr;
use std::time::Duration;

use forkyard_model::{NodeId, NodeState};
use serde::{Deserialize, Serialize};

use crate::postgres::LANES;
use crate::statement::{Statement, Value};
use crate::{Error, Record, Store};

/// Held by a join and by a notice to all, so that a node either gets the notice or starts after its cause.
pub(super) const MEMBERS: &str = "members";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeRecord {
    pub id: NodeId,
    /// Its host's name.
    pub name: String,
    /// Where the other nodes reach it.
    pub address: SocketAddr,
    pub state: NodeState,
    pub running: u32,
    /// How much of its capacity is used, in percent.
    pub load: u32,
}

impl Record for NodeRecord {
    const TABLE: &'static str = "nodes";
    type Id = NodeId;

    fn id(&self) -> &NodeId {
        &self.id
    }
}

impl Store {
    /// Takes a lease for this process, in the place of any other that the node had. With `again` the node
    /// must still be a member, and the answer says whether it was.
    pub async fn join(&self, node: &NodeRecord, lease: Duration, again: bool) -> Result<bool, Error> {
        let database = self.database.cluster()?;
        let (id, term) = (Value::text(&node.id), database.term());
        let row = [term.clone(), milliseconds(lease), Value::json(node), id.clone()];
        let enter = if again {
            "UPDATE nodes SET term = $1, expires_at = milliseconds() + $2, record = $3 WHERE id = $4"
        } else {
            "INSERT INTO nodes VALUES ($4, $1, milliseconds() + $2, $3)"
        };
        let lanes = "INSERT INTO lanes SELECT term, generate_series(1, $2), 0 FROM nodes WHERE term = $1";
        let statements = [
            Statement::turn_at(MEMBERS),
            Statement::new(
                "DELETE FROM lanes WHERE term = (SELECT term FROM nodes WHERE id = $1)",
                [id.clone()],
            ),
            Statement::new("DELETE FROM locks WHERE term = (SELECT term FROM nodes WHERE id = $1)", [id]),
            Statement::new(enter, row),
            Statement::new(lanes, [term, Value::number(LANES)]),
        ];
        let joined = database.on_lease_connection(async |connection| connection.transact(&statements).await);
        joined.await.map_err(Error::Write)?;
        self.renew(node, lease).await
    }

    /// Says whether this process still has its lease. It is tried once.
    pub async fn renew(&self, node: &NodeRecord, lease: Duration) -> Result<bool, Error> {
        let database = self.database.cluster()?;
        let sql =
            "UPDATE nodes SET expires_at = milliseconds() + $2, record = $3 WHERE term = $1 RETURNING id";
        let statement = Statement::new(sql, [database.term(), milliseconds(lease), Value::json(node)]);
        let rows =
            database.on_lease_connection(async move |connection| connection.query(&statement).await).await;
        Ok(!rows.map_err(Error::Write)?.is_empty())
    }

    /// For a process that can no longer be sure of its lease: none of its commits is sent, or returns.
    pub fn renounce(&self) {
        self.database.cluster().iter().for_each(|database| database.renounce());
    }

    /// Gives this process's lease up.
    pub async fn leave(&self) -> Result<(), Error> {
        let database = self.database.cluster()?;
        let statement = Statement::new("DELETE FROM nodes WHERE term = $1", [database.term()]);
        database.query(NodeRecord::TABLE, statement).await.map(drop)
    }

    /// Takes away the leases that have run out, with their locks. Those nodes commit nothing after this.
    ///
    /// It takes none unless this node's own has `margin` left. Otherwise a call that had waited out the
    /// database's absence would expel every node.
    pub async fn expel_lapsed(&self, margin: Duration) -> Result<Vec<NodeRecord>, Error> {
        let sql = "DELETE FROM nodes WHERE expires_at < milliseconds()
            AND EXISTS (SELECT FROM nodes WHERE term = $1 AND expires_at > milliseconds() + $2) RETURNING record";
        let statement = Statement::new(sql, [self.database.cluster()?.term(), milliseconds(margin)]);
        self.database.list(NodeRecord::TABLE, statement, |row| row.record(0)).await
    }

    /// The nodes that have gone, and that still have sessions, boots or layers to their name.
    pub async fn lost_nodes(&self) -> Result<Vec<NodeId>, Error> {
        let sql = "SELECT to_json(node)::TEXT FROM (
                SELECT node FROM sessions WHERE stopped_at = 0 UNION SELECT node FROM layers WHERE node <> ''
                UNION SELECT node FROM starts WHERE booting = 1 UNION SELECT node FROM writers
                EXCEPT SELECT id FROM nodes) AS lost";
        self.database.list(NodeRecord::TABLE, Statement::new(sql, []), |row| row.record(0)).await
    }
}

fn milliseconds(duration: Duration) -> Value {
    Value::number(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX))
}
