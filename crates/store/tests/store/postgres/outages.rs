//! While PostgreSQL is away calls wait, and afterwards each commit has counted exactly once.

use std::sync::Arc;

use forkyard_model::EventType::SandboxCreated;
use forkyard_model::ProjectId;
use forkyard_store::{Batch, Durability, Error, Receipt, Store};
use tokio::task::{JoinHandle, JoinSet};

use super::relay::Relay;
use super::server::{Database, Server};
use super::{Fixture, LEASE, join};
use crate::support::{event, receipt, until};

/// An event shows how often its commit has counted.
fn tell(store: &Store, project: &ProjectId) -> JoinHandle<Result<(), Error>> {
    let (store, batch) = (store.clone(), Batch::new().tell(project, &event(SandboxCreated, "a", 1)));
    tokio::spawn(async move { store.commit(batch, Durability::Process).await })
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_wait_for_postgresql_to_return_and_leases_and_locks_outlast_it() {
    let server = Server::new();
    let fixture = Fixture::on(server.database().await).await;
    let (store, project, node) = (Arc::clone(&fixture.store), &fixture.project.id, &fixture.home.node);
    let (other, _) = fixture.other_node().await;
    store.put(&receipt("a", "kept")).await.unwrap();
    let _claim = store.claim(|| "key".to_owned(), true).await;

    server.control("stop");
    let write = tell(&store, project);
    let read = tokio::spawn(async move { store.get::<Receipt>("a").await });
    assert!(fixture.store.renew(node, LEASE).await.is_err(), "a renewal does not wait");
    assert!(matches!(fixture.home.database.open().await, Err(Error::Open(_))), "and nor does a start");
    server.control("start");

    write.await.unwrap().unwrap();
    assert_eq!(read.await.unwrap().unwrap().unwrap().request, "kept");
    assert_eq!(fixture.store.event_head(project).await.unwrap(), 1);
    assert!(fixture.store.renew(node, LEASE).await.unwrap());
    assert!(other.try_claim(|| "key".to_owned(), true).await.is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn commits_of_two_nodes_count_once_through_crashes() {
    let server = Server::new();
    let fixture = Fixture::on(server.database().await).await;
    let (project, (stop, stopped)) = (&fixture.project.id, tokio::sync::watch::channel(false));
    let mut writers = JoinSet::new();
    for store in [(*fixture.store).clone(), fixture.other_node().await.0].into_iter().cycle().take(8) {
        let (project, stopped) = (project.clone(), stopped.clone());
        writers.spawn(async move {
            let mut told = 0;
            while !*stopped.borrow() {
                tell(&store, &project).await.unwrap().unwrap();
                told += 1;
            }
            told
        });
    }
    let head = async || fixture.store.event_head(project).await.unwrap();
    for _ in 0..3 {
        let before = head().await;
        until("more commits", async || head().await > before + 20).await;
        server.control("restart");
    }
    stop.send_replace(true);
    assert_eq!(writers.join_all().await.into_iter().sum::<u64>(), head().await);
}

#[tokio::test]
async fn a_commit_whose_answer_is_lost_counts_once_and_rings() {
    let fixture = Fixture::new().await;
    let (relay, project) = (Relay::to(&fixture.home.database), &fixture.project.id);
    let (store, _) = join(&relay.database).await;
    let bell = store.event_bell(project);

    relay.lose_answer(|| tell(&store, project), async {}).await.await.unwrap().unwrap();
    assert_eq!(store.event_head(project).await.unwrap(), 1);
    assert!(bell.has_changed().unwrap());
}

#[tokio::test]
async fn a_refused_login_does_not_make_a_commit_that_counted_into_a_failure() {
    let server = Server::new();
    let fixture = Fixture::on(server.database().await).await;
    let (database, project) = (&fixture.home.database, &fixture.project.id);
    let (relay, first) = (Relay::to(database), Database { name: "postgres".to_owned(), ..database.clone() });
    let allow = async |allowed| {
        first.run(&format!("ALTER DATABASE {} ALLOW_CONNECTIONS {allowed}", database.name)).await
    };
    let (store, _) = join(&relay.database).await;

    let commit = relay.lose_answer(|| tell(&store, project), allow(false)).await;
    let log = || std::fs::read_to_string(database.host.join("log")).unwrap();
    until("a refusal", async || log().contains("not currently accepting connections")).await;
    allow(true).await;
    commit.await.unwrap().unwrap();
    assert_eq!(store.event_head(project).await.unwrap(), 1);
}

#[tokio::test]
async fn a_commit_that_may_have_counted_is_never_reported_as_failed_once_the_lease_is_gone() {
    let fixture = Fixture::new().await;
    let (relay, project) = (Relay::to(&fixture.home.database), &fixture.project.id);
    let (store, node) = join(&relay.database).await;
    let commit = relay.lose_answer(|| tell(&store, project), fixture.expel(&store, &node)).await;

    let rolled_back =
        "pg_stat_activity WHERE datname = current_database() AND query = 'ROLLBACK' AND state = 'idle'";
    until("the second attempt", async || fixture.home.database.count(rolled_back).await > 0).await;
    assert_eq!(store.event_head(project).await.unwrap(), 1);
    assert!(!commit.is_finished());
}
