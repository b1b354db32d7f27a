//! Single records, what ties them together, and the queries that decide what is removed.

use forkyard_model::SandboxStatus;
use forkyard_store::{
    Act, Batch, Durability, ImageName, Intervention, PulledImage, Receipt, SandboxRecord, SnapshotRecord,
};
use serde_json::json;

use super::Fixture;
use crate::support::{command, from, ids, image, project, receipt, session, snapshot, stopped};

#[tokio::test]
async fn a_record_reads_back_until_it_is_replaced_or_removed() {
    let fixture = Fixture::new().await;
    let read = async || fixture.store.get::<Receipt>("it's $1?").await.unwrap().map(|found| found.request);
    assert_eq!(read().await, None);
    for request in ["", "'); DROP TABLE receipts; -- \0 \u{1f980}", &"x".repeat(1 << 20)] {
        fixture.store.put(&receipt("it's $1?", request)).await.unwrap();
        assert_eq!(read().await.as_deref(), Some(request));
    }
    fixture.commit(Batch::new().remove(&receipt("it's $1?", ""))).await;
    assert_eq!(read().await, None);
}

#[tokio::test]
async fn a_name_is_unique_in_its_project_and_follows_its_record() {
    let fixture = Fixture::new().await;
    let (store, other) = (&fixture.store, project());
    let mut first = fixture.sandbox("a");
    let foreign = SandboxRecord { project: other.id.clone(), ..fixture.sandbox("a") };
    fixture.commit(Batch::new().put(&first).put(&other).put(&foreign)).await;
    assert!(store.put(&fixture.sandbox("a")).await.is_err());

    first.name = "b".to_owned();
    store.put(&first).await.unwrap();
    let named = async |project, name| store.sandbox_named(project, name).await.unwrap().map(|found| found.id);
    assert_eq!(named(&fixture.project.id, "a").await, None);
    assert_eq!(named(&fixture.project.id, "b").await, Some(first.id));
    assert_eq!(named(&other.id, "a").await, Some(foreign.id));
}

#[tokio::test]
async fn no_record_can_refer_to_one_that_is_missing() {
    let fixture = Fixture::new().await;
    let sandbox = fixture.sandbox("a");
    assert!(fixture.store.put(&session(&sandbox)).await.is_err());
    fixture.commit(Batch::new().put(&sandbox).put(&session(&sandbox))).await;
    assert!(fixture.store.commit(Batch::new().remove(&fixture.image), Durability::Disk).await.is_err());
}

#[tokio::test]
async fn a_sandbox_takes_its_sessions_and_commands_along_but_not_its_snapshots() {
    let fixture = Fixture::new().await;
    let sandbox = fixture.sandbox("a");
    let (session, snapshot) = (session(&sandbox), snapshot(&sandbox));
    let (command, stop) = (command(&session), Intervention::new(&session.id, 1, Act::Shutdown));
    fixture.commit(Batch::new().put(&sandbox).put(&session).put(&command).put(&stop).put(&snapshot)).await;
    let left = async || [fixture.has(&session).await, fixture.has(&command).await, fixture.has(&stop).await];

    fixture.commit(Batch::new().put(&sandbox).put(&session)).await;
    assert_eq!(left().await, [true; 3], "replacing is not removing");
    fixture.commit(Batch::new().remove(&sandbox)).await;
    assert_eq!(left().await, [false; 3]);
    assert!(fixture.has(&snapshot).await);
}

#[tokio::test]
async fn sessions_and_commands_are_unfinished_until_their_end_is_recorded() {
    let fixture = Fixture::new().await;
    let (store, sandbox) = (&fixture.store, fixture.sandbox("a"));
    let session = session(&sandbox);
    let (running, mut ended) = (command(&session), command(&session));
    fixture.commit(Batch::new().put(&sandbox).put(&session).put(&running).put(&ended)).await;
    assert_eq!(ids(&store.unfinished_sessions(None).await.unwrap()), ids([&session]));

    ended.ending = from(json!({ "reason": "exit", "exit_code": 0, "duration_ms": 1 }));
    fixture.commit(Batch::new().put(&ended).put(&stopped(&session))).await;
    assert_eq!(ids(&store.unfinished_commands(&session.id).await.unwrap()), ids([&running]));
    assert!(store.unfinished_sessions(None).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_sandbox_is_abandoned_once_it_has_long_been_stopped_with_nothing_to_resume_from() {
    let fixture = Fixture::new().await;
    let stopped = |name, at| {
        let mut sandbox = fixture.sandbox(name);
        (sandbox.status, sandbox.status_updated_at) = (SandboxStatus::Stopped, at);
        sandbox
    };
    let (bare, mut resumable, mut bereft) =
        (stopped("bare", 1), stopped("resumable", 2), stopped("bereft", 3));
    let (kept, deleted) = (snapshot(&resumable), SnapshotRecord { deleted: true, ..snapshot(&bereft) });
    (resumable.current_snapshot, bereft.current_snapshot) = (Some(kept.id.clone()), Some(deleted.id.clone()));
    let sandboxes = [&bare, &resumable, &bereft, &stopped("recent", 10), &fixture.sandbox("running")];
    fixture.commit(sandboxes.into_iter().fold(Batch::new().put(&kept).put(&deleted), Batch::put)).await;

    let mut abandoned = fixture.store.abandoned_sandboxes(10).await.unwrap();
    abandoned.sort_by_key(|sandbox| sandbox.status_updated_at);
    assert_eq!(ids(&abandoned), ids([&bare, &bereft]));
}

#[tokio::test]
async fn any_name_pull_sandbox_or_kept_snapshot_keeps_an_image_in_use() {
    let fixture = Fixture::new().await;
    let sandbox = fixture.sandbox("a");
    let (name, snapshot) =
        (ImageName { name: "a".to_owned(), image: fixture.image.id.clone() }, snapshot(&sandbox));
    let (pull, idle) = (pull(&fixture, "a", None), image());
    fixture.store.put(&idle).await.unwrap();
    for (uses, ends) in [
        (Batch::new().put(&name), Batch::new().remove(&name)),
        (Batch::new().put(&pull), Batch::new().remove(&pull)),
        (Batch::new().put(&sandbox), Batch::new().remove(&sandbox)),
        (
            Batch::new().put(&snapshot),
            Batch::new().put(&SnapshotRecord { deleted: true, ..snapshot.clone() }),
        ),
    ] {
        fixture.commit(uses).await;
        assert_eq!(ids(&fixture.store.unused_images().await.unwrap()), ids([&idle]));
        fixture.commit(ends).await;
        assert_eq!(fixture.store.unused_images().await.unwrap().len(), 2);
    }
}

#[tokio::test]
async fn an_expired_pull_stays_only_for_a_sandbox_of_its_own_project() {
    let fixture = Fixture::new().await;
    let (other, sandbox) = (project(), fixture.sandbox("a"));
    let foreign = |id, expiry| PulledImage { project: other.id.clone(), ..pull(&fixture, id, expiry) };
    let pulls = [
        pull(&fixture, "used", Some(5)),
        foreign("due", Some(5)),
        foreign("later", Some(6)),
        foreign("never", None),
    ];
    fixture.commit(pulls.iter().fold(Batch::new().put(&other).put(&sandbox), Batch::put)).await;

    fixture.commit(Batch::new().remove_pulls_expired_by(5)).await;
    assert_eq!(ids(&fixture.store.all::<PulledImage>().await.unwrap()), ["later", "never", "used"]);
}

fn pull(fixture: &Fixture, id: &str, expires_at: Option<u64>) -> PulledImage {
    let (project, image) = (fixture.project.id.clone(), fixture.image.id.clone());
    PulledImage { id: id.to_owned(), project, reference: id.to_owned(), image, pulled_at: 1, expires_at }
}
