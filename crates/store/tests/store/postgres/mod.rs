//! The store on PostgreSQL, and what only a cluster keeps.

#[path = "../common/mod.rs"]
mod common;
mod layers;
mod leases;
mod locks;
mod notices;
mod outages;
mod relay;
mod relocation;
mod schema;
mod server;

use std::time::Duration;

use forkyard_model::NodeId;
use forkyard_store::{NodeRecord, Store};
use serde_json::json;

use self::server::{Database, Server};
use crate::support::from;

/// No test outlasts it.
const LEASE: Duration = Duration::from_secs(3600);

type Fixture = crate::support::Fixture<Home>;

pub struct Home {
    database: Database,
    /// The one that the fixture's store has joined as.
    node: NodeRecord,
}

impl Fixture {
    async fn new() -> Self {
        Self::on(Server::shared().database().await).await
    }

    async fn on(database: Database) -> Self {
        let (store, node) = join(&database).await;
        Self::around(store, Home { database, node }).await
    }

    async fn other_node(&self) -> (Store, NodeRecord) {
        join(&self.home.database).await
    }

    /// Has the node's lease run out, and takes it away.
    async fn expel(&self, store: &Store, node: &NodeRecord) {
        assert!(store.renew(node, Duration::ZERO).await.unwrap());
        crate::support::until("the lease to run out", async || {
            self.store.expel_lapsed(Duration::ZERO).await.unwrap().iter().any(|lapsed| lapsed.id == node.id)
        })
        .await;
    }
}

fn node() -> NodeRecord {
    let id = NodeId::random();
    from(
        json!({ "id": id, "name": "host", "address": "127.0.0.1:1", "state": "ready", "running": 0, "load": 0 }),
    )
}

async fn join(database: &Database) -> (Store, NodeRecord) {
    let (store, node) = (database.open().await.unwrap(), node());
    assert!(store.join(&node, LEASE, false).await.unwrap());
    (store, node)
}
