//! What a project's records take, and removing many of them.

use forkyard_store::{Batch, CommandRecord, Receipt};

use super::Fixture;
use crate::support::{FIRST_PAGE, command, receipt, session};

async fn counted(fixture: &Fixture) -> u64 {
    let bytes = fixture.store.record_bytes_of(&fixture.project.id).await.unwrap();
    assert_eq!(fixture.store.record_bytes().await.unwrap().into_values().sum::<u64>(), bytes);
    bytes
}

#[tokio::test]
async fn records_count_for_their_project_as_they_come_change_and_go() {
    let fixture = Fixture::new().await;
    let sandbox = fixture.sandbox("a");
    let session = session(&sandbox);
    let command = command(&session);
    fixture.commit(Batch::new().put(&sandbox).put(&session).put(&command)).await;
    let before = counted(&fixture).await;
    assert!(before > 0);

    fixture.store.put(&CommandRecord { cwd: format!("/{}", "é".repeat(500)), ..command }).await.unwrap();
    assert_eq!(counted(&fixture).await, before + 1000);
    fixture.commit(Batch::new().remove(&sandbox)).await;
    assert_eq!(counted(&fixture).await, 0);

    let project = Some(fixture.project.id.clone());
    fixture.store.put(&Receipt { project, ..receipt("a", "x".repeat(5000)) }).await.unwrap();
    assert!(counted(&fixture).await > 5000);
    fixture.store.remove_receipts_before(2).await.unwrap();
    assert_eq!(counted(&fixture).await, 0);
}

#[tokio::test]
async fn pruning_leaves_a_sandbox_only_as_many_commands_as_one_small_commit_removes() {
    let fixture = Fixture::new().await;
    for (name, count, bytes, left) in [("few", 150, 1, 150), ("many", 950, 1, 150), ("large", 5, 600_000, 1)]
    {
        let sandbox = fixture.sandbox(name);
        let session = session(&sandbox);
        let commands = (0..count).map(|_| CommandRecord { cwd: "x".repeat(bytes), ..command(&session) });
        fixture
            .commit(commands.fold(Batch::new().put(&sandbox).put(&session), |all, one| all.put(&one)))
            .await;
        fixture.store.prune_sandbox(&sandbox).await.unwrap();
        assert_eq!(
            fixture.store.commands(&session.id, FIRST_PAGE).await.unwrap().records.len(),
            left,
            "{name}"
        );
    }
}
