//! Opening a database: its migrations, its encoding and its key.

use std::fs;

use forkyard_store::{AuditRecord, Error, Fault, Sealer};
use futures_util::future::join_all;
use serde_json::json;

use super::Fixture;
use super::server::Server;
use crate::support::{from, receipt};

#[tokio::test]
async fn nodes_that_start_together_apply_each_migration_once_and_agree_on_one_key() {
    let (database, outer) = (Server::shared().database().await, Sealer::new([1; 32]));
    let start = async || database.open().await.unwrap().cluster_sealer(&outer).await.unwrap();
    let sealers = join_all([start(), start(), start()]).await;

    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations/postgres")).unwrap().count();
    assert_eq!(database.count("migrations").await, i64::try_from(files).unwrap());
    let sealed = sealers[0].seal("owner", &7);
    assert!(sealers.iter().all(|sealer| sealer.unseal::<u8>("owner", &sealed).unwrap() == 7));
    assert!(outer.unseal::<u8>("owner", &sealed).is_err());

    let stranger = database.open().await.unwrap().cluster_sealer(&Sealer::new([2; 32])).await;
    assert!(matches!(stranger, Err(Error::OtherCluster)));
}

#[tokio::test]
async fn a_history_that_is_not_this_releases_is_refused() {
    for (change, refusal) in [
        ("INSERT INTO migrations VALUES (999, '')", "Newer(999)"),
        ("UPDATE migrations SET checksum = '' WHERE version = 2", "Diverged(2)"),
        ("DELETE FROM migrations WHERE version = 1", "Diverged(1)"),
    ] {
        let database = Fixture::new().await.home.database;
        database.run(change).await;
        assert_eq!(format!("{:?}", database.open().await.unwrap_err()), refusal);
    }
}

#[tokio::test]
async fn a_migration_that_fails_leaves_nothing_and_is_tried_again() {
    let database = Server::shared().database().await;
    database.run("CREATE TABLE layers ()").await;
    assert!(matches!(database.open().await, Err(Error::Migrate(_))));
    assert_eq!(database.count("pg_tables WHERE schemaname = 'public'").await, 1);

    database.run("DROP TABLE layers").await;
    Fixture::on(database).await;
}

#[tokio::test]
async fn an_encoding_that_cannot_hold_every_character_is_refused() {
    let encoded = async |encoding| {
        Server::shared()
            .database_with(&format!("TEMPLATE template0 LOCALE_PROVIDER libc ENCODING {encoding}"))
            .await
    };
    let refusal = encoded("LATIN1").await.open().await;
    assert!(matches!(refusal, Err(Error::Open(Fault::Encoding(name))) if name == "LATIN1"));

    let (fixture, crab) = (Fixture::on(encoded("SQL_ASCII").await).await, receipt("\u{1f980}", ""));
    fixture.store.put(&crab).await.unwrap();
    assert!(fixture.has(&crab).await);
}

#[tokio::test]
async fn the_audit_log_is_append_only_for_any_client() {
    let fixture = Fixture::new().await;
    let entry =
        from(json!({ "id": "a", "at": 1, "action": "some.action", "objects": [], "outcome": "succeeded" }));
    fixture.store.put(&AuditRecord { entry, kept_until: u64::MAX }).await.unwrap();
    let client = fixture.home.database.client().await;
    for change in ["UPDATE audit SET at = 2", "DELETE FROM audit", "TRUNCATE audit"] {
        let refusal = client.batch_execute(change).await.unwrap_err();
        assert_eq!(refusal.as_db_error().unwrap().message(), "the audit log is append-only");
    }
}
