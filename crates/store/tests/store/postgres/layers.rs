//! Layers, and the queries that decide which are collected.

use forkyard_model::{NodeId, ProjectId, SnapshotId};
use forkyard_store::{Batch, Content, Durability, LayerRecord, SnapshotRecord, Stored};

use super::Fixture;
use crate::support::{drive, ids, image, session, snapshot};

pub fn unstored(id: &str, node: &NodeId) -> LayerRecord {
    LayerRecord { node: Some(node.clone()), stored: None, ..stored(id, None) }
}

pub fn stored(id: impl ToString, base: Option<&str>) -> LayerRecord {
    let stored =
        Stored { base: base.map(Into::into), depth: 0, size: 1, sha256: String::new(), memory_sha256: None };
    let node = Some(NodeId::random());
    LayerRecord {
        id: id.to_string(),
        content: Content::Image,
        node,
        bytes: 1,
        stored: Some(stored),
        pinned: false,
        updated_at: 1,
    }
}

async fn unused(fixture: &Fixture) -> Vec<String> {
    fixture.store.unused_layers(10, 100).await.unwrap().into_iter().map(|layer| layer.id).collect()
}

#[tokio::test]
async fn a_node_finds_what_it_has_yet_to_store_oldest_first() {
    let fixture = Fixture::new().await;
    let node = &fixture.home.node.id;
    let later = LayerRecord { updated_at: 2, ..unstored("a", node) };
    let layers = [later, unstored("b", node), unstored("c", &NodeId::random())];
    fixture.commit(layers.iter().fold(Batch::new(), Batch::put)).await;
    assert_eq!(ids(&fixture.store.unstored_layers(node).await.unwrap()), ["b", "a"]);

    fixture.store.put(&LayerRecord { node: Some(node.clone()), ..stored("b", None) }).await.unwrap();
    assert_eq!(ids(&fixture.store.unstored_layers(node).await.unwrap()), ["a"]);
    assert_eq!(ids(&fixture.store.layers(&["c", "missing"]).await.unwrap()), ["c"]);
    assert!(fixture.store.layers(&[]).await.unwrap().is_empty());
}

#[tokio::test]
async fn an_image_a_kept_snapshot_a_drive_or_a_session_keeps_its_layer() {
    let fixture = Fixture::new().await;
    let (sandbox, image, version) = (fixture.sandbox("a"), image(), SnapshotId::random());
    let (session, snapshot) = (session(&sandbox), snapshot(&sandbox));
    let drive = drive(&fixture.project, "a").at_version(version.clone(), 1);
    let deleted = SnapshotRecord { deleted: true, ..snapshot.clone() };
    let rewritten = drive.clone().at_version(SnapshotId::random(), 1);
    for (id, names, ends) in [
        (image.id.as_ref(), Batch::new().put(&image), Batch::new().remove(&image)),
        (snapshot.id.as_ref(), Batch::new().put(&snapshot), Batch::new().put(&deleted)),
        (version.as_ref(), Batch::new().put(&drive), Batch::new().put(&rewritten)),
        (session.id.as_ref(), Batch::new().put(&sandbox).put(&session), Batch::new().remove(&sandbox)),
    ] {
        let layer = stored(id, None);
        fixture.commit(names.put(&layer)).await;
        assert_eq!(unused(&fixture).await, [""; 0]);
        fixture.commit(ends).await;
        assert_eq!(unused(&fixture).await, [id]);
        fixture.commit(Batch::new().remove(&layer)).await;
    }
}

#[tokio::test]
async fn a_chain_is_collected_from_its_top_and_nothing_recent_or_unstored_is() {
    let fixture = Fixture::new().await;
    let chain = [stored("a", None), stored("b", Some("a")), stored("c", Some("b"))];
    let recent = LayerRecord { updated_at: 10, ..stored("recent", None) };
    let spared = Batch::new().put(&recent).put(&unstored("unstored", &fixture.home.node.id));
    fixture.commit(chain.iter().fold(spared, Batch::put)).await;

    for top in chain.iter().rev() {
        assert_eq!(unused(&fixture).await, ids([top]));
        fixture.commit(Batch::new().remove(top)).await;
    }
    assert_eq!(unused(&fixture).await, [""; 0]);
}

#[tokio::test]
async fn of_building_on_a_layer_and_removing_it_exactly_one_succeeds() {
    let fixture = Fixture::new().await;
    let (other, _) = fixture.other_node().await;
    for round in 0..20 {
        let base = stored(format!("base{round}"), None);
        let above = stored(format!("above{round}"), Some(&base.id));
        fixture.store.put(&base).await.unwrap();
        let removal = fixture.store.commit(Batch::new().remove(&base), Durability::Disk);
        let (removed, built) = tokio::join!(removal, other.put(&above));
        assert_ne!(removed.is_ok(), built.is_ok());
        assert_eq!([fixture.has(&base).await, fixture.has(&above).await], [built.is_ok(); 2]);
    }
}

#[tokio::test]
async fn the_layer_of_a_deleted_snapshot_is_not_wanted_in_a_cache() {
    let fixture = Fixture::new().await;
    let kept = snapshot(&fixture.sandbox("a"));
    let deleted = SnapshotRecord { deleted: true, ..snapshot(&fixture.sandbox("b")) };
    let asked = [kept.id.as_ref(), "image", deleted.id.as_ref(), "missing"];
    let batch = Batch::new().put(&kept).put(&deleted);
    fixture.commit(asked[..3].iter().fold(batch, |batch, id| batch.put(&stored(id, None)))).await;

    assert_eq!(
        fixture.store.wanted_layers(&asked).await.unwrap(),
        [kept.id.to_string(), "image".into()].into()
    );
}

#[tokio::test]
async fn output_expires_by_its_own_project() {
    let fixture = Fixture::new().await;
    let project = &fixture.project.id;
    let output = |id, project, updated_at| LayerRecord {
        content: Content::Output { project },
        updated_at,
        ..stored(id, None)
    };
    let layers = [
        output("due", project.clone(), 5),
        output("later", project.clone(), 6),
        output("foreign", ProjectId::random(), 1),
        stored("image", None),
    ];
    fixture.commit(layers.iter().fold(Batch::new(), Batch::put)).await;
    assert_eq!(ids(&fixture.store.output_layers_before(project, 5).await.unwrap()), ["due"]);
}

#[tokio::test]
async fn a_pinned_version_outlasts_its_node_and_keeps_the_last_stored_one() {
    let fixture = Fixture::new().await;
    let (gone, last, version) = (NodeId::random(), SnapshotId::random(), SnapshotId::random());
    let content = Content::Version { parent: Some(last.clone()), max_bytes: 1 };
    let pinned = LayerRecord { content, pinned: true, ..unstored(version.as_ref(), &gone) };
    let drive = drive(&fixture.project, "a").at_version(version.clone(), 1);
    fixture.commit(Batch::new().put(&stored(&last, None)).put(&pinned).put(&drive)).await;
    assert!(fixture.store.lost_nodes().await.unwrap().is_empty());
    assert_eq!(ids(&fixture.store.layers_only_on(&gone).await.unwrap()), [version.as_ref()]);
    assert_eq!(unused(&fixture).await, [""; 0]);

    fixture.commit(Batch::new().remove(&drive)).await;
    assert_eq!(unused(&fixture).await, [version.as_ref()]);
}

#[tokio::test]
async fn an_object_is_due_for_removal_only_at_its_time_and_while_it_has_no_record() {
    let fixture = Fixture::new().await;
    let [due, later, back] = ["due", "later", "back"].map(|id| stored(id, None));
    let removals = Batch::new().remove_layer(&due, 5).remove_layer(&later, 6).remove_layer(&back, 5);
    fixture.commit(removals.put(&back)).await;
    assert_eq!(fixture.store.due_removals(5, 10).await.unwrap(), ["due"]);

    fixture.commit(Batch::new().finish_removals(&[due.id])).await;
    assert_eq!(fixture.store.due_removals(6, 10).await.unwrap(), ["later"]);
}
