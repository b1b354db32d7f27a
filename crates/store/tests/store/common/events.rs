//! Events: their numbers, their bells and their removal.

use forkyard_model::EventType::{self, CommandEnded, SandboxCreated, SandboxDeleted};
use forkyard_model::{ProjectId, SortOrder};
use forkyard_store::{Batch, EventFilter};

use super::Fixture;
use crate::support::event;

#[tokio::test]
async fn each_project_counts_from_one_and_has_its_own_bell() {
    let fixture = Fixture::new().await;
    let (store, created) = (&fixture.store, event(SandboxCreated, "a", 1));
    let projects @ [first, second, _] = &[(); 3].map(|()| ProjectId::random());
    let bells = projects.each_ref().map(|project| store.event_bell(project));
    fixture.commit(Batch::new().tell(first, &created).tell(second, &created).tell(first, &created)).await;

    for (project, head) in projects.iter().zip([2, 1, 0]) {
        assert_eq!(store.event_head(project).await.unwrap(), head);
    }
    assert_eq!(bells.map(|bell| bell.has_changed().unwrap()), [true, true, false]);
}

#[tokio::test]
async fn events_are_found_by_place_sandbox_and_kind() {
    let fixture = Fixture::new().await;
    let project = &fixture.project.id;
    let told = [(SandboxCreated, "a"), (SandboxCreated, "b"), (CommandEnded, "a"), (SandboxDeleted, "a")];
    for (kind, sandbox) in told {
        let event = event(kind, sandbox, 1);
        fixture.commit(Batch::new().tell(project, &event).tell(&ProjectId::random(), &event)).await;
    }
    let found = async |sandbox: Option<&str>, kinds: &[EventType], between, order, count| {
        let filter =
            EventFilter { project: project.clone(), sandbox: sandbox.map(Into::into), kinds: kinds.into() };
        let events = fixture.store.events(&filter, between, order, count).await.unwrap();
        events.iter().map(|event| event.id).collect::<Vec<_>>()
    };
    let all = [0, u64::MAX];
    assert_eq!(found(None, &[], all, SortOrder::Desc, 3).await, [4, 3, 2]);
    assert_eq!(found(None, &[], [1, 4], SortOrder::Asc, 9).await, [2, 3]);
    assert_eq!(found(Some("a"), &[], all, SortOrder::Asc, 9).await, [1, 3, 4]);
    assert_eq!(found(Some("a"), &[SandboxDeleted, SandboxCreated], all, SortOrder::Asc, 9).await, [1, 4]);
}

#[tokio::test]
async fn no_number_is_used_again_after_its_event_is_removed() {
    let fixture = Fixture::new().await;
    let (store, project) = (&fixture.store, &fixture.project.id);
    let tell = |batch: Batch, at| batch.tell(project, &event(CommandEnded, "a", at));
    fixture.commit((1..=1200).fold(Batch::new(), tell)).await;
    let filter = EventFilter { project: project.clone(), sandbox: None, kinds: Vec::new() };
    let horizon_and_oldest = async || {
        let oldest = store.events(&filter, [0, u64::MAX], SortOrder::Asc, 1).await.unwrap();
        (store.event_horizon(project).await.unwrap(), oldest.first().map(|event| event.id))
    };

    assert_eq!(horizon_and_oldest().await, (0, Some(1)));
    store.remove_events_before(project, 1101).await.unwrap();
    assert_eq!(horizon_and_oldest().await, (1100, Some(1101)));
    store.remove_events_before(project, 2000).await.unwrap();
    assert_eq!(horizon_and_oldest().await, (1200, None));
    fixture.commit(tell(Batch::new(), 2000)).await;
    assert_eq!(horizon_and_oldest().await, (1200, Some(1201)));
}
