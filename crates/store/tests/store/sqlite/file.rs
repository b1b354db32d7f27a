//! What is particular to SQLite: the history of migrations, the log and the spare room.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use aws_lc_rs::digest::{SHA384, digest};
use forkyard_store::{Batch, Error, Receipt, Store};
use rusqlite::Connection;

use super::{Fixture, Home};
use crate::support::{receipt, until};

const MIB: u64 = 1024 * 1024;

fn number(file: &Path, sql: &str) -> u64 {
    Connection::open(file).unwrap().query_row(sql, [], |row| row.get::<_, u32>(0)).unwrap().into()
}

fn log_bytes(fixture: &Fixture) -> u64 {
    fixture.home.file.with_extension("db-wal").metadata().unwrap().len()
}

#[tokio::test]
async fn every_file_of_migrations_is_applied_and_recorded_with_its_checksum() {
    let fixture = Fixture::new().await;
    let directory = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations")).unwrap();
    let mut files: Vec<_> = directory
        .map(|entry| entry.unwrap())
        .filter(|entry| entry.file_name() != "postgres")
        .map(|entry| {
            let checksum = digest(&SHA384, &fs::read(entry.path()).unwrap());
            format!("{} {}", entry.file_name().display(), hex::encode_upper(checksum))
        })
        .collect();
    files.sort();

    let connection = Connection::open(&fixture.home.file).unwrap();
    let sql = "SELECT format('%04d_%s.sql %s', version, description, hex(checksum)) FROM _sqlx_migrations ORDER BY 1";
    let mut history = connection.prepare(sql).unwrap();
    let history: Vec<String> = history.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    assert_eq!(history, files);
}

#[tokio::test]
async fn a_history_that_is_not_this_releases_is_refused() {
    for (change, refusal) in [
        ("INSERT INTO _sqlx_migrations VALUES (999, '', 0, TRUE, x'', 0)", "Newer(999)"),
        ("UPDATE _sqlx_migrations SET checksum = x'00' WHERE version = 3", "Diverged(3)"),
        ("UPDATE _sqlx_migrations SET success = FALSE WHERE version = 4", "Diverged(4)"),
        ("DELETE FROM _sqlx_migrations WHERE version = 5", "Diverged(5)"),
    ] {
        let Fixture { store, home: Home { file, directory: _directory }, .. } = Fixture::new().await;
        drop(store);
        Connection::open(&file).unwrap().execute_batch(change).unwrap();
        assert_eq!(format!("{:?}", Store::open(&file).await.unwrap_err()), refusal);
    }
}

#[tokio::test]
async fn a_migration_that_fails_leaves_nothing_and_is_tried_again() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("records.db");
    let run = |sql| Connection::open(&file).unwrap().execute_batch(sql).unwrap();
    // The second migration makes `templates`, and then this.
    run("CREATE TABLE receipts (id)");
    assert!(matches!(Store::open(&file).await, Err(Error::Migrate(_))));
    assert_eq!(number(&file, "SELECT max(version) FROM _sqlx_migrations"), 1);

    run("DROP TABLE receipts");
    Store::open(&file).await.unwrap().put(&receipt("a", "")).await.unwrap();
}

#[tokio::test]
async fn closing_leaves_one_file_with_every_record() {
    let Fixture { store, home: Home { file, directory }, .. } = Fixture::new().await;
    store.put(&receipt("a", "kept")).await.unwrap();
    drop(store);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    let store = Store::open(&file).await.unwrap();
    assert_eq!(store.get::<Receipt>("a").await.unwrap().unwrap().request, "kept");
}

#[tokio::test]
async fn a_record_that_is_damaged_is_an_error_and_not_an_absence() {
    let fixture = Fixture::new().await;
    let damage = "INSERT INTO receipts VALUES ('text', 1, '{'), ('bytes', 1, x'00')";
    Connection::open(&fixture.home.file).unwrap().execute_batch(damage).unwrap();
    assert!(matches!(
        fixture.store.get::<Receipt>("text").await,
        Err(Error::Decode { table: "receipts", .. })
    ));
    assert!(matches!(
        fixture.store.get::<Receipt>("bytes").await,
        Err(Error::Read { table: "receipts", .. })
    ));
    assert!(fixture.store.all::<Receipt>().await.is_err());
}

#[tokio::test]
async fn the_log_stays_bounded_under_commits_without_pause() {
    let fixture = Fixture::new().await;
    let batches = ["x", "y"].map(|text| Batch::new().put(&receipt("a", text.repeat(1 << 20))));
    for batch in batches.into_iter().cycle().take(160) {
        fixture.commit(batch).await;
    }
    assert!(log_bytes(&fixture) < 132 * MIB, "{} bytes", log_bytes(&fixture));
}

#[tokio::test]
async fn the_spare_room_is_in_both_files_and_is_renewed_once_half_is_used() {
    let fixture = Fixture::new().await;
    let free = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
    let use_and_renew = async |id, bytes: usize| {
        fixture.store.put(&receipt(id, "x".repeat(bytes))).await.unwrap();
        fixture.store.renew_spare().await.unwrap();
        number(&fixture.home.file, free) / MIB
    };
    assert_eq!(use_and_renew("a", 0).await, 8);
    assert!(
        fixture.home.file.metadata().unwrap().blocks() * 512 >= 8 * MIB && log_bytes(&fixture) >= 8 * MIB
    );
    assert_eq!(use_and_renew("b", 5 << 19).await, 5);
    assert_eq!(use_and_renew("c", 5 << 19).await, 8);
}

#[tokio::test]
async fn the_file_shrinks_once_its_records_are_deleted() {
    let fixture = Fixture::new().await;
    let bytes = || fixture.home.file.metadata().unwrap().len();
    for id in 0..48 {
        fixture.store.put(&receipt(id, "x".repeat(1 << 20))).await.unwrap();
    }
    until("the log to be copied", async || bytes() > 44 * MIB).await;
    fixture.store.remove_receipts_before(2).await.unwrap();
    until("the file to shrink", async || bytes() < 20 * MIB).await;
}
