//! Leases: only their holders commit.

use std::time::Duration;

use forkyard_model::{NodeId, NodeState};
use forkyard_store::{
    Batch, Durability, Error, Fault, NodeRecord, Receipt, SessionRecord, StartRecord, Store,
};

use super::layers::unstored;
use super::{Fixture, LEASE, node};
use crate::support::{drive, ids, receipt, session, stopped, until, writer};

async fn assert_shut_out(store: &Store, node: &NodeRecord) {
    for durability in [Durability::Process, Durability::Disk] {
        let outcome = store.commit(Batch::new().put(&receipt("late", "")), durability).await;
        assert!(matches!(outcome, Err(Error::Write(Fault::NoLease))), "{outcome:?}");
    }
    assert!(store.get::<Receipt>("late").await.unwrap().is_none());
    assert!(store.try_claim(|| "key".to_owned(), true).await.is_none());
    assert!(!store.renew(node, LEASE).await.unwrap());
}

#[tokio::test]
async fn nothing_is_committed_before_joining_or_after_leaving() {
    let fixture = Fixture::new().await;
    let (store, node) = (fixture.home.database.open().await.unwrap(), node());
    assert_shut_out(&store, &node).await;

    assert!(store.join(&node, LEASE, false).await.unwrap());
    store.put(&receipt("a", "")).await.unwrap();
    store.leave().await.unwrap();
    assert_shut_out(&store, &node).await;
    assert_eq!(ids(&store.all::<NodeRecord>().await.unwrap()), ids([&fixture.home.node]));
}

#[tokio::test]
async fn a_node_that_has_lost_its_lease_commits_nothing_and_cannot_return_under_its_id() {
    let fixture = Fixture::new().await;
    let (store, node) = fixture.other_node().await;
    assert!(fixture.store.expel_lapsed(Duration::ZERO).await.unwrap().is_empty());

    fixture.expel(&store, &node).await;
    assert_shut_out(&store, &node).await;
    assert!(!fixture.home.database.open().await.unwrap().join(&node, LEASE, true).await.unwrap());
    fixture.store.put(&receipt("a", "")).await.unwrap();
}

#[tokio::test]
async fn a_node_that_has_not_renewed_lately_expels_nobody() {
    let fixture = Fixture::new().await;
    let (store, node) = fixture.other_node().await;
    assert!(store.renew(&node, Duration::ZERO).await.unwrap());
    tokio::time::sleep(Duration::from_millis(5)).await;

    assert!(store.expel_lapsed(Duration::ZERO).await.unwrap().is_empty());
    assert!(fixture.store.expel_lapsed(LEASE).await.unwrap().is_empty());
    assert_eq!(ids(&fixture.store.expel_lapsed(Duration::ZERO).await.unwrap()), ids([&node]));
}

#[tokio::test]
async fn a_renewal_saves_a_lease_that_nobody_has_taken_and_tells_the_nodes_state() {
    let fixture = Fixture::new().await;
    let (store, node) = fixture.other_node().await;
    assert!(store.renew(&node, Duration::ZERO).await.unwrap());
    assert!(store.renew(&NodeRecord { state: NodeState::Draining, ..node.clone() }, LEASE).await.unwrap());

    assert!(fixture.store.expel_lapsed(Duration::ZERO).await.unwrap().is_empty());
    assert_eq!(fixture.store.get::<NodeRecord>(&node.id).await.unwrap().unwrap().state, NodeState::Draining);
}

#[tokio::test]
async fn a_nodes_next_process_shuts_out_the_last_and_frees_its_locks() {
    let fixture = Fixture::new().await;
    let (last, node) = fixture.other_node().await;
    last.put(&receipt("a", "")).await.unwrap();
    let _claim = last.claim(|| "held".to_owned(), true).await;

    let next = fixture.home.database.open().await.unwrap();
    assert!(next.join(&node, LEASE, true).await.unwrap());
    assert_shut_out(&last, &node).await;
    last.leave().await.unwrap();
    next.put(&receipt("b", "")).await.unwrap();
    assert!(next.get::<Receipt>("b").await.unwrap().is_some());
    assert!(fixture.store.try_claim(|| "held".to_owned(), true).await.is_some());
}

#[tokio::test]
async fn a_lease_is_not_taken_away_under_a_commit() {
    let fixture = Fixture::new().await;
    let ((store, node), database) = (fixture.other_node().await, &fixture.home.database);
    store.put(&receipt("a", "before")).await.unwrap();
    let obstacle = database.client().await;
    obstacle.batch_execute("BEGIN; SELECT FROM receipts FOR UPDATE").await.unwrap();

    let commit = async { store.put(&receipt("a", "after")).await.unwrap() };
    let expulsion = async {
        until("the commit to wait", async || database.waiting().await == 1).await;
        fixture.expel(&store, &node).await;
        assert_eq!(fixture.store.get::<Receipt>("a").await.unwrap().unwrap().request, "after");
    };
    let release = async {
        until("the expulsion to wait too", async || database.waiting().await == 2).await;
        obstacle.batch_execute("ROLLBACK").await.unwrap();
    };
    tokio::join!(commit, expulsion, release);
}

#[tokio::test]
async fn a_node_that_has_renounced_its_lease_sends_no_commit() {
    let fixture = Fixture::new().await;
    let (store, _) = fixture.other_node().await;
    store.renounce();
    tokio::select! {
        biased;
        outcome = store.commit(Batch::new().put(&receipt("a", "")), Durability::Disk) => panic!("{outcome:?}"),
        // Each of these takes as many steps as that one would.
        () = async { for id in 0..20 { fixture.store.put(&receipt(id, "")).await.unwrap() } } => {}
    }
    assert!(store.get::<Receipt>("a").await.unwrap().is_none());
}

#[tokio::test]
async fn a_node_is_lost_while_it_is_gone_and_has_anything_to_its_name() {
    let fixture = Fixture::new().await;
    let sandbox = fixture.sandbox("a");
    fixture.store.put(&sandbox).await.unwrap();
    for (node, lost) in [(fixture.home.node.id.clone(), false), (NodeId::random(), true)] {
        let session = SessionRecord { node: Some(node.clone()), ..session(&sandbox) };
        let (start, layer) = (StartRecord::new(&sandbox, Some(&node), 1), unstored("layer", &node));
        let writer = writer(&drive(&fixture.project, "a"), &session);
        for (leaves, settles) in [
            (Batch::new().put(&session), Batch::new().put(&stopped(&session))),
            (Batch::new().put(&start), Batch::new().abandon_boots(Some(&node))),
            (Batch::new().put(&writer), Batch::new().abandon_boots(Some(&node))),
            (Batch::new().put(&layer), Batch::new().remove(&layer)),
        ] {
            fixture.commit(leaves).await;
            assert_eq!(fixture.store.lost_nodes().await.unwrap(), Vec::from_iter(lost.then(|| node.clone())));
            fixture.commit(settles).await;
            assert_eq!(fixture.store.lost_nodes().await.unwrap(), []);
        }
    }
}
