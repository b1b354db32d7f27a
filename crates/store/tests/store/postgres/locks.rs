//! Locks between nodes.

use forkyard_model::NodeId;
use forkyard_store::{Claim, Receipt, Store};
use tokio::task::JoinSet;

use super::Fixture;
use crate::support::{receipt, until};

async fn take(store: &Store, key: &str, exclusive: bool) -> Option<Claim> {
    store.try_claim(|| key.to_owned(), exclusive).await
}

#[tokio::test]
async fn only_shared_claims_of_two_nodes_go_together() {
    let fixture = Fixture::new().await;
    let (other, _) = fixture.other_node().await;
    for (first, second) in [(false, false), (false, true), (true, false), (true, true)] {
        let key = format!("{first} {second}");
        let _held = take(&fixture.store, &key, first).await.unwrap();
        assert_eq!(take(&other, &key, second).await.is_some(), !first && !second, "{key}");
    }
}

#[tokio::test]
async fn a_key_is_free_once_each_claim_is_dropped_or_its_node_is_expelled() {
    let fixture = Fixture::new().await;
    let (other, node) = fixture.other_node().await;
    let (first, second) = (take(&other, "a", true).await.unwrap(), take(&other, "a", true).await.unwrap());
    drop(first);
    until("the release", async || fixture.home.database.count("locks").await == 1).await;
    assert!(take(&fixture.store, "a", false).await.is_none());
    drop(second);
    until("the key", async || take(&fixture.store, "a", true).await.is_some()).await;

    let _kept = take(&other, "b", true).await.unwrap();
    fixture.expel(&other, &node).await;
    assert!(take(&fixture.store, "b", true).await.is_some());
}

#[tokio::test]
async fn a_claim_whose_caller_has_gone_is_given_back() {
    let fixture = Fixture::new().await;
    let database = &fixture.home.database;
    let obstacle = database.client().await;
    obstacle.batch_execute("BEGIN; LOCK locks").await.unwrap();
    tokio::select! {
        _ = take(&fixture.store, "a", true) => panic!("it did not wait"),
        () = until("the claim to wait", async || database.waiting().await == 1) => {}
    }
    obstacle.batch_execute("ROLLBACK").await.unwrap();

    // This goes after the abandoned attempt, which has its turn already.
    let (other, _) = fixture.other_node().await;
    until("the key", async || take(&other, "a", true).await.is_some()).await;
}

#[tokio::test]
async fn any_text_of_any_length_is_a_key_of_its_own() {
    let fixture = Fixture::new().await;
    let (other, _) = fixture.other_node().await;
    let long: String = (0..1000).map(|_| NodeId::random().to_string()).collect();
    let keys = ["", "\0", "\x01", "\x01\x01", "\u{fffd}", &long, &format!("{long}x")];
    let mut held = Vec::new();
    for (key, [own, foreign]) in
        keys.into_iter().zip([[&*fixture.store, &other], [&other, &fixture.store]].into_iter().cycle())
    {
        held.push(take(own, key, true).await.unwrap());
        assert!(take(foreign, key, true).await.is_none());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_that_count_under_a_lock_lose_no_step() {
    let fixture = Fixture::new().await;
    fixture.store.put(&receipt("count", 0)).await.unwrap();
    let read = async |store: &Store| store.get::<Receipt>("count").await.unwrap().unwrap().request;
    let mut nodes = JoinSet::new();
    for _ in 0..3 {
        let (store, _) = fixture.other_node().await;
        nodes.spawn(async move {
            for _ in 0..30 {
                let _claim = store.claim(|| "count".to_owned(), true).await;
                let count: u32 = read(&store).await.parse().unwrap();
                store.put(&receipt("count", count + 1)).await.unwrap();
            }
        });
    }
    nodes.join_all().await;
    assert_eq!(read(&fixture.store).await, "90");
}
