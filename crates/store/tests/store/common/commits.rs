//! Batches: whole or not at all, beside each other, and when their caller goes away.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use forkyard_model::EventType::SandboxCreated;
use forkyard_store::{Batch, Durability, Receipt};
use tokio::task::JoinSet;

use super::Fixture;
use crate::support::{event, receipt, session, until};

const DURABILITIES: [Durability; 2] = [Durability::Process, Durability::Disk];

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_that_fails_leaves_no_trace_and_the_next_one_works() {
    for durability in DURABILITIES {
        let fixture = Fixture::new().await;
        let (store, project, sandbox) = (&fixture.store, &fixture.project.id, fixture.sandbox("a"));
        let bell = store.event_bell(project);
        let sound = Batch::new().put(&sandbox).tell(project, &event(SandboxCreated, "a", 1));
        let effects = async || {
            (
                fixture.has(&sandbox).await,
                store.event_head(project).await.unwrap(),
                bell.has_changed().unwrap(),
            )
        };

        let orphan = session(&fixture.sandbox("missing"));
        let error = store.commit(sound.clone().put(&orphan), durability).await.unwrap_err();
        assert!(!error.is_disk_full());
        assert_eq!(effects().await, (false, 0, false));
        store.commit(sound, durability).await.unwrap();
        assert_eq!(effects().await, (true, 1, true));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_batches_all_take_effect_and_none_is_seen_in_part() {
    const TASKS: u64 = 32;
    const ROUNDS: u64 = 10;
    let fixture = Fixture::new().await;
    let mut tasks = JoinSet::new();
    for (task, durability) in (0..TASKS).zip(DURABILITIES.into_iter().cycle()) {
        let (store, project) = (Arc::clone(&fixture.store), fixture.project.id.clone());
        tasks.spawn(async move {
            for round in 0..ROUNDS {
                let mark = format!("{task}/{round}");
                let batch = Batch::new().put(&receipt("left", &mark)).put(&receipt(&mark, ""));
                let batch =
                    batch.tell(&project, &event(SandboxCreated, "a", 1)).put(&receipt("right", &mark));
                store.renew_spare().await.unwrap();
                store.commit(batch, durability).await.unwrap();

                assert!(store.get::<Receipt>(&mark).await.unwrap().is_some());
                let all = store.all::<Receipt>().await.unwrap();
                let [.., left, right] = &all[..] else { panic!("{all:?}") };
                assert_eq!(left.request, right.request);
            }
        });
    }
    tasks.join_all().await;
    assert_eq!(fixture.store.event_head(&fixture.project.id).await.unwrap(), TASKS * ROUNDS);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_has_begun_is_carried_through_without_its_caller() {
    for durability in DURABILITIES {
        let fixture = Fixture::new().await;
        let (project, sandbox) = (&fixture.project.id, fixture.sandbox("a"));
        let mut bell = fixture.store.event_bell(project);
        let batch = Batch::new().put(&sandbox).tell(project, &event(SandboxCreated, "a", 1));
        poll_once(fixture.store.commit(batch, durability)).await;

        bell.changed().await.unwrap();
        assert!(fixture.has(&sandbox).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dropped_calls_leave_no_part_of_a_batch_and_hold_nothing() {
    let fixture = Fixture::new().await;
    let (store, project) = (&fixture.store, &fixture.project.id);
    for (id, durability) in (0..100).zip(DURABILITIES.into_iter().cycle()) {
        let batch = Batch::new().put(&receipt(id, "")).tell(project, &event(SandboxCreated, "a", 1));
        poll_once(store.commit(batch, durability)).await;
        poll_once(store.all::<Receipt>()).await;
        poll_once(store.renew_spare()).await;
    }
    // This one needs whatever they might hold.
    fixture.commit(Batch::new().tell(project, &event(SandboxCreated, "a", 1))).await;
    until("as many events as receipts", async || {
        let committed = store.all::<Receipt>().await.unwrap().len() as u64;
        committed > 0 && store.event_head(project).await.unwrap() == committed + 1
    })
    .await;
}

async fn poll_once(future: impl Future) {
    let mut future = Box::pin(future);
    let _outcome = poll_fn(|context| Poll::Ready(future.as_mut().poll(context))).await;
}
