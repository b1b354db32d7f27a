//! What starts and sessions take: a project's quotas, and a drive's one place for a writer.

use forkyard_model::NodeId;
use forkyard_store::{Batch, SandboxRecord, SessionRecord, StartRecord};

use super::Fixture;
use crate::support::{drive, ids, project, session, stopped, writer};

#[tokio::test]
async fn a_sandbox_counts_once_from_its_boot_until_its_session_ends() {
    let fixture = Fixture::new().await;
    let (other, mut sandbox) = (project(), fixture.sandbox("a"));
    let foreign = SandboxRecord { project: other.id.clone(), ..fixture.sandbox("a") };
    let batch = Batch::new().put(&other).put(&foreign).put(&session(&foreign));
    fixture.commit(batch.put(&StartRecord::new(&foreign, None, 1))).await;
    let running = async |except| fixture.store.running(&fixture.project.id, except).await.unwrap();
    assert_eq!(running(None).await, [0, 0]);

    sandbox.settings.vcpus = 4;
    let (mut start, session) =
        (StartRecord::new(&sandbox, None, 1), SessionRecord { vcpus: 4, ..session(&sandbox) });
    fixture.store.put(&start).await.unwrap();
    assert_eq!(running(None).await, [1, 4]);
    start.booting = false;
    fixture.commit(Batch::new().put(&sandbox).put(&session).put(&start)).await;
    assert_eq!(running(None).await, [1, 4]);

    fixture.store.put(&StartRecord::new(&fixture.sandbox("b"), Some(&NodeId::random()), 1)).await.unwrap();
    assert_eq!(running(None).await, [2, 5]);
    assert_eq!(running(Some(&sandbox.id)).await, [1, 1]);
    fixture.store.put(&stopped(&session)).await.unwrap();
    assert_eq!(running(None).await, [1, 1]);
}

#[tokio::test]
async fn a_start_outlives_its_sandbox_and_goes_only_when_it_is_old_and_over() {
    let fixture = Fixture::new().await;
    let sandbox = fixture.sandbox("a");
    let starts @ [booting, old, recent] = &[(1, true), (9, false), (10, false)].map(|(at, booting)| {
        let mut start = StartRecord::new(&sandbox, None, at);
        start.booting = booting;
        start
    });
    fixture.commit(starts.iter().fold(Batch::new().put(&sandbox), Batch::put).remove(&sandbox)).await;
    let since = async |time| fixture.store.starts_since(&fixture.project.id, time).await.unwrap();
    assert_eq!(ids(&since(1).await), ids([old, recent]));

    fixture.store.remove_starts_before(10).await.unwrap();
    assert_eq!(ids(&since(0).await), ids([booting, recent]));
}

#[tokio::test]
async fn a_session_frees_its_own_drives_and_no_others() {
    let fixture = Fixture::new().await;
    let [first, second] = ["a", "b"].map(|name| session(&fixture.sandbox(name)));
    let writers = [&first, &first, &second].map(|session| writer(&drive(&fixture.project, "a"), session));
    fixture.commit(writers.iter().fold(Batch::new(), Batch::put).free_drives_of(&first.id)).await;
    for (writer, stays) in writers.iter().zip([false, false, true]) {
        assert_eq!(fixture.has(writer).await, stays);
    }
}

#[tokio::test]
async fn abandoning_a_nodes_boots_spares_its_sessions_and_all_of_another_nodes() {
    let fixture = Fixture::new().await;
    let mut claims = Vec::new();
    for (place, node) in [None, Some(NodeId::random()), Some(NodeId::random())].into_iter().enumerate() {
        let (sandbox, unborn) = (fixture.sandbox(&place.to_string()), fixture.sandbox("unborn"));
        let sessions =
            [&sandbox, &unborn].map(|sandbox| SessionRecord { node: node.clone(), ..session(sandbox) });
        let writers = sessions.each_ref().map(|session| writer(&drive(&fixture.project, "a"), session));
        let start = StartRecord::new(&unborn, node.as_ref(), 1);
        let batch = Batch::new().put(&sandbox).put(&sessions[0]).put(&start);
        fixture.commit(writers.iter().fold(batch, Batch::put)).await;
        assert_eq!(
            ids(&fixture.store.unfinished_sessions(node.as_ref()).await.unwrap()),
            ids([&sessions[0]])
        );
        claims.push((node, start, writers));
    }
    assert_eq!(fixture.store.all_unfinished_sessions().await.unwrap().len(), 3);

    for (node, start, [recorded, unrecorded]) in &claims {
        let left =
            async || [fixture.has(start).await, fixture.has(unrecorded).await, fixture.has(recorded).await];
        assert_eq!(left().await, [true; 3]);
        fixture.commit(Batch::new().abandon_boots(node.as_ref())).await;
        assert_eq!(left().await, [false, false, true]);
    }
}
