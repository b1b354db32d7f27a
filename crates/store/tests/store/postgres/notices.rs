//! How one node hears from another: by notices, and by the bells of events.

use std::collections::HashMap;

use forkyard_model::EventType::SandboxCreated;
use forkyard_model::{NodeId, ProjectId};
use forkyard_store::{Batch, Durability, Notice, NoticeId};

use super::Fixture;
use crate::support::{event, session};

#[tokio::test]
async fn a_notice_to_all_stays_until_each_node_has_acted_or_gone() {
    let fixture = Fixture::new().await;
    let (store, own) = (&fixture.store, &fixture.home.node.id);
    let (other, node) = fixture.other_node().await;
    let (id, notice) = (NoticeId::random(), Notice::Revoked("hash".to_owned()));
    fixture.commit(Batch::new().post(&id, &notice, None)).await;
    let (_, latecomer) = fixture.other_node().await;
    assert_eq!(store.notices(own).await.unwrap(), [(id.clone(), notice.clone())]);
    assert_eq!(store.notices(&latecomer.id).await.unwrap(), []);

    fixture.commit(Batch::new().dismiss(&id, Some(own))).await;
    assert_eq!(store.notices(own).await.unwrap(), []);
    assert_eq!(other.notices(&node.id).await.unwrap(), [(id.clone(), notice)]);
    assert!(store.is_posted(&id).await.unwrap());
    fixture.expel(&other, &node).await;
    assert!(!store.is_posted(&id).await.unwrap());
}

#[tokio::test]
async fn a_notice_to_one_node_reaches_it_alone_even_after_its_restart() {
    let fixture = Fixture::new().await;
    let (store, (_, node)) = (&fixture.store, fixture.other_node().await);
    let (id, unheard) = (NoticeId::random(), NoticeId::random());
    let batch = Batch::new().post(&id, &Notice::Webhooks, Some(&node.id));
    fixture.commit(batch.post(&unheard, &Notice::Webhooks, Some(&NodeId::random()))).await;
    assert!(!store.is_posted(&unheard).await.unwrap());
    assert_eq!(store.notices(&fixture.home.node.id).await.unwrap(), []);

    let restarted = fixture.home.database.open().await.unwrap();
    assert!(restarted.join(&node, super::LEASE, true).await.unwrap());
    assert_eq!(restarted.notices(&node.id).await.unwrap(), [(id.clone(), Notice::Webhooks)]);
    fixture.commit(Batch::new().dismiss(&id, None)).await;
    assert!(!store.is_posted(&id).await.unwrap());
}

#[tokio::test]
async fn a_notice_is_not_posted_without_its_cause() {
    let fixture = Fixture::new().await;
    let id = NoticeId::random();
    let batch = Batch::new().post(&id, &Notice::Webhooks, None).put(&session(&fixture.sandbox("missing")));
    assert!(fixture.store.commit(batch, Durability::Disk).await.is_err());
    assert!(!fixture.store.is_posted(&id).await.unwrap());
}

#[tokio::test]
async fn another_nodes_events_ring_their_own_projects_bell_once() {
    let fixture = Fixture::new().await;
    let (other, _) = fixture.other_node().await;
    let projects = [fixture.project.id.clone(), ProjectId::random()];
    let (mut bells, mut heads) =
        (projects.each_ref().map(|project| other.event_bell(project)), HashMap::new());
    let mut rung = async || {
        other.hear_other_nodes(&mut heads).await.unwrap();
        bells.each_mut().map(|bell| bell.borrow_and_update().has_changed())
    };
    rung().await;

    fixture.commit(Batch::new().tell(&projects[0], &event(SandboxCreated, "a", 1))).await;
    assert_eq!(rung().await, [true, false]);
    assert_eq!(rung().await, [false, false]);
}
