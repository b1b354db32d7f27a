//! Upgrades under running sandboxes, which the archives in `tests/fixtures` cannot hold.

use std::fs;
use std::path::Path;

use aws_lc_rs::digest::{SHA384, digest};
use forkyard_store::{DriveRecord, Record, SessionRecord, Store, WriterRecord};
use rusqlite::Connection;
use serde_json::json;

use super::Fixture;
use crate::support::{drive, from, ids, session, stopped, writer};

/// A database as the release with that many migrations made it.
fn database_of_schema(file: &Path, version: usize) -> Connection {
    let connection = Connection::open(file).unwrap();
    let history = "CREATE TABLE _sqlx_migrations (version, description, success, checksum, execution_time)";
    connection.execute_batch(history).unwrap();
    let directory = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations")).unwrap();
    let mut files: Vec<_> = directory.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    for (version, file) in (1..).zip(&files[..version]) {
        let sql = fs::read_to_string(file).unwrap();
        connection.execute_batch(&sql).unwrap();
        let applied = (version, digest(&SHA384, sql.as_bytes()).as_ref().to_vec());
        connection.execute("INSERT INTO _sqlx_migrations VALUES (?, '', TRUE, ?, -1)", applied).unwrap();
    }
    connection
}

#[tokio::test]
async fn sessions_of_schema_11_keep_their_drives_and_count_against_the_quotas() {
    let fixture = Fixture::new().await;
    let file = fixture.home.directory.path().join("old.db");
    let old = database_of_schema(&file, 11);
    let [written, read, released] = ["a", "b", "c"].map(|name| drive(&fixture.project, name));
    let mounting = |name, created_at, mounts: &[(&DriveRecord, Option<u64>)]| {
        let attach = |(drive, quota): &(&DriveRecord, _)| {
            let mount = json!({ "drive": drive.volume, "path": format!("/{}", drive.name), "quota": quota });
            from(json!({ "drive": drive.id, "mount": mount }))
        };
        let drives = mounts.iter().map(attach).collect();
        SessionRecord { vcpus: 2, created_at, drives, ..session(&fixture.sandbox(name)) }
    };
    let running = mounting("running", 2, &[(&written, Some(0)), (&read, None)]);
    let (plain, ended) = (mounting("plain", 3, &[]), stopped(&mounting("ended", 4, &[(&released, Some(1))])));
    old.execute_batch("PRAGMA foreign_keys = OFF").unwrap();
    for session in [&running, &plain, &ended] {
        let mut record = json!(session);
        record.as_object_mut().unwrap().retain(|field, value| field != "node" && *value != json!([]));
        let times = (session.created_at.cast_signed(), session.stopped().is_some());
        let row = (
            session.id().as_ref(),
            session.project.as_ref(),
            session.sandbox.as_ref(),
            times.0,
            times.1,
            record.to_string(),
        );
        old.execute("INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?)", row).unwrap();
    }
    let mut record = json!(written);
    record.as_object_mut().unwrap().remove("version");
    let row = (written.id.as_ref(), written.project.as_ref(), record.to_string());
    old.execute("INSERT INTO drives VALUES (?, ?, 'a', 1, 1, ?)", row).unwrap();
    drop(old);

    let store = Store::open(&file).await.unwrap();
    assert_eq!(json!(store.all::<WriterRecord>().await.unwrap()), json!([writer(&written, &running)]));
    assert_eq!(json!(store.drive_named(&written.project, "a").await.unwrap()), json!(written));
    assert_eq!(store.running(&fixture.project.id, None).await.unwrap(), [2, 4]);
    let mut unfinished = store.unfinished_sessions(None).await.unwrap();
    unfinished.sort_by_key(|session| session.created_at);
    assert_eq!(ids(&unfinished), ids([&running, &plain]));
}
