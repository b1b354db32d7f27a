//! Copying a single server's records into a cluster.

use std::collections::BTreeSet;

use forkyard_model::EventType::SandboxCreated;
use forkyard_model::{ProjectId, SortOrder};
use forkyard_store::{Batch, Error, EventFilter, LayerRecord, Receipt, Sealer, Store};
use rusqlite::Connection;

use super::join;
use super::layers::stored;
use super::server::{Database, Server};
use crate::sqlite;
use crate::support::{command, drive, event, receipt, session, snapshot, stopped};

const OUTER: [u8; 32] = [1; 32];
const OWN: [u8; 32] = [2; 32];

async fn relocate(from: &Store, to: &Database, more: Batch) -> Result<(), Error> {
    from.relocate(&to.open().await?, [&Sealer::new(OUTER), &Sealer::new(OWN)], more).await
}

#[tokio::test]
async fn records_events_and_the_sealing_key_arrive_and_the_cluster_carries_on_from_them() {
    let (single, database) = (sqlite::Fixture::new().await, Server::shared().database().await);
    let (sandbox, projects) = (single.sandbox("a"), [single.project.id.clone(), ProjectId::random()]);
    let (session, drive) = (stopped(&session(&sandbox)), drive(&single.project, "a"));
    let batch = Batch::new().put(&sandbox).put(&session).put(&command(&session)).put(&snapshot(&sandbox));
    // More than go at once, of a table with each kind of key.
    let add = |batch: Batch, at| {
        let told = |batch: Batch, project| batch.tell(project, &event(SandboxCreated, "a", at));
        projects.iter().fold(batch.put(&receipt(format!("{at}\0"), "\0\u{1f980}")), told)
    };
    single.commit((1..=700).fold(batch.put(&drive), add)).await;
    single.store.remove_events_before(&projects[0], 11).await.unwrap();
    let layer = stored("layer", None);
    relocate(&single.store, &database, Batch::new().put(&layer)).await.unwrap();

    let (cluster, _) = join(&database).await;
    let contents = async |store: &Store| {
        let filter = EventFilter { project: projects[0].clone(), sandbox: None, kinds: Vec::new() };
        serde_json::json!([
            store.sandbox_named(&projects[0], "a").await.unwrap(),
            store.unfinished_commands(&session.id).await.unwrap(),
            store.snapshots_of(&sandbox.id).await.unwrap(),
            store.drive_named(&projects[0], "a").await.unwrap(),
            store.all::<Receipt>().await.unwrap(),
            store.get::<Receipt>("7\0").await.unwrap(),
            store.events(&filter, [0, u64::MAX], SortOrder::Asc, 1000).await.unwrap(),
            store.event_horizon(&projects[0]).await.unwrap(),
            store.event_head(&projects[1]).await.unwrap(),
        ])
    };
    assert_eq!(contents(&cluster).await, contents(&single.store).await);
    assert!(cluster.get::<LayerRecord>("layer").await.unwrap().is_some());
    let sealer = cluster.cluster_sealer(&Sealer::new(OUTER)).await.unwrap();
    assert_eq!(sealer.unseal::<u8>("owner", &Sealer::new(OWN).seal("owner", &7)).unwrap(), 7);
    assert_eq!(cluster.lost_nodes().await.unwrap(), []);
}

#[tokio::test]
async fn every_table_of_a_single_server_is_copied_with_every_column() {
    let (single, database) = (sqlite::Fixture::new().await, Server::shared().database().await);
    let file = Connection::open(&single.home.file).unwrap();
    let list = |sql: &str| -> BTreeSet<String> {
        file.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    // A cluster sums its records' bytes anew, and has no pools of its own.
    let own = "'spare', '_sqlx_migrations', 'record_bytes', 'identity', 'unclaimed_volumes'";
    let tables =
        list(&format!("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT IN ({own})"));
    // A row with 7 in every column has whatever it refers to, once each table has one.
    file.execute_batch("PRAGMA foreign_keys = OFF").unwrap();
    for table in &tables {
        let sevens = vec!["7"; list(&format!("SELECT name FROM pragma_table_info('{table}')")).len()];
        file.execute_batch(&format!("INSERT INTO {table} VALUES ({})", sevens.join(", "))).unwrap();
    }
    relocate(&single.store, &database, Batch::new()).await.unwrap();

    for table in &tables {
        assert_eq!(
            database.count(&format!(r"{table} WHERE {table}::TEXT ~ '^\(7(,7)*\)$'")).await,
            1,
            "{table}"
        );
    }
}

#[tokio::test]
async fn a_move_that_fails_leaves_nothing_and_can_be_repeated_until_one_succeeds() {
    let (single, database) = (sqlite::Fixture::new().await, Server::shared().database().await);
    let baseless = Batch::new().put(&stored("layer", Some("missing")));
    assert!(relocate(&single.store, &database, baseless).await.is_err());
    assert_eq!(database.count("projects").await, 0);
    database.open().await.unwrap().require_unused().await.unwrap();

    relocate(&single.store, &database, Batch::new()).await.unwrap();
    assert_eq!(database.count("projects").await, 1);
    assert!(matches!(database.open().await.unwrap().require_unused().await, Err(Error::InUse)));
}

#[tokio::test]
async fn nothing_moves_into_a_cluster_that_has_started() {
    let (single, database) = (sqlite::Fixture::new().await, Server::shared().database().await);
    database.open().await.unwrap().cluster_sealer(&Sealer::new(OUTER)).await.unwrap();
    assert!(relocate(&single.store, &database, Batch::new()).await.is_err());
    assert_eq!(database.count("projects").await, 0);
}
