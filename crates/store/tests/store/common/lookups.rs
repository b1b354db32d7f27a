//! The queries of each kind of record.

use forkyard_model::EventType::SandboxCreated;
use forkyard_model::{DeliveryState, DriveFilter, Event, WebhookId};
use forkyard_store::{
    Act, Batch, DeliveryRecord, History, Intervention, LoginRecord, PageRequest, Receipt, SecretRecord,
    SessionRecord, SnapshotRecord, TemplateRecord, WebhookRecord,
};
use serde_json::json;

use super::Fixture;
use crate::support::{FIRST_PAGE, command, drive, event, from, ids, receipt, session, snapshot};

#[tokio::test]
async fn snapshots_are_found_by_sandbox_parent_time_and_expiry() {
    let fixture = Fixture::new().await;
    let (store, mut sandbox) = (&fixture.store, fixture.sandbox("a"));
    let root = SnapshotRecord { lifetime: 9, ..snapshot(&sandbox) };
    let kept = SnapshotRecord { parent: Some(root.id.clone()), created_at: 2, ..snapshot(&sandbox) };
    let deleted =
        SnapshotRecord { parent: Some(kept.id.clone()), created_at: 3, deleted: true, ..snapshot(&sandbox) };
    sandbox.current_snapshot = Some(kept.id.clone());
    fixture.commit(Batch::new().put(&sandbox).put(&root).put(&kept).put(&deleted)).await;

    assert_eq!(ids(&store.snapshots_of(&sandbox.id).await.unwrap()), ids([&kept, &root]));
    assert_eq!(store.kept_snapshots().await.unwrap().len(), 2);
    assert_eq!(ids(&store.newest_children(&kept.id, 5).await.unwrap()), ids([&deleted]));
    assert!(store.has_kept_child(&root.id).await.unwrap() && !store.has_kept_child(&kept.id).await.unwrap());
    assert_eq!(ids(&store.kept_children(&root.id).await.unwrap()), ids([&kept]));
    assert!(store.expired_snapshots(9).await.unwrap().is_empty());
    assert_eq!(ids(&store.expired_snapshots(10).await.unwrap()), ids([&root]));
    assert!(store.is_current_snapshot(&kept, None).await.unwrap());
    assert!(!store.is_current_snapshot(&kept, Some(&sandbox.id)).await.unwrap());
    assert_eq!(ids(&store.sandboxes_resuming_from(&kept).await.unwrap()), ids([&sandbox]));
    let between = History { project: &sandbox.project, sandbox: None, since: Some(1), until: Some(3) };
    assert_eq!(
        ids(&store.history::<SnapshotRecord>(between, FIRST_PAGE).await.unwrap().records),
        ids([&kept])
    );
}

#[tokio::test]
async fn a_sandbox_leads_to_its_sessions_commands_and_interventions_and_a_preview_to_it() {
    let fixture = Fixture::new().await;
    let (store, mut sandbox) = (&fixture.store, fixture.sandbox("a"));
    sandbox.settings.ports = vec![80, 81];
    sandbox.previews = sandbox.settings.previews(&[]);
    let session = session(&sandbox);
    let (command, stop) = (command(&session), Intervention::new(&session.id, 2, Act::Drain));
    let signal = Intervention::new(
        &session.id,
        1,
        Act::Signal { command: command.id.clone(), signal: 9, by: "ci".into() },
    );
    fixture.commit(Batch::new().put(&sandbox).put(&session).put(&command).put(&stop).put(&signal)).await;

    let own = History { project: &sandbox.project, sandbox: Some(&sandbox.id), since: None, until: None };
    assert_eq!(ids(&store.history::<SessionRecord>(own, FIRST_PAGE).await.unwrap().records), ids([&session]));
    assert_eq!(ids(&store.sessions_of(&sandbox.id).await.unwrap()), ids([&session]));
    assert_eq!(ids(&store.commands(&session.id, FIRST_PAGE).await.unwrap().records), ids([&command]));
    assert_eq!(ids(&store.interventions(&session.id, None).await.unwrap()), ids([&stop]));
    assert_eq!(
        ids(&store.interventions(&session.id, Some(&command.id)).await.unwrap()),
        ids([&signal, &stop])
    );
    let subdomain = &sandbox.previews[1].subdomain;
    assert_eq!(store.preview(subdomain).await.unwrap().unwrap().1.port, 81);
    assert!(store.preview(&format!("{subdomain}0")).await.unwrap().is_none());
}

#[tokio::test]
async fn drives_are_listed_in_each_order_and_have_a_name_to_themselves() {
    let fixture = Fixture::new().await;
    let (store, project) = (&fixture.store, &fixture.project);
    let [mut first, second] = ["a", "b"].map(|name| drive(project, name));
    (first.created_at, first.updated_at) = (0, 2);
    fixture.commit(Batch::new().put(&first).put(&second)).await;

    assert!(store.put(&drive(project, "a")).await.is_err());
    assert_eq!(ids(&store.drive_named(&project.id, "b").await.unwrap()), ids([&second]));
    for (sort, last) in [("createdAt", &second), ("updatedAt", &first), ("name", &second)] {
        let query = DriveFilter { sort_by: from(json!(sort)), name_prefix: None };
        let next =
            store.drives(&project.id, &query, PageRequest { size: 1, ..FIRST_PAGE }).await.unwrap().next;
        let rest =
            store.drives(&project.id, &query, PageRequest { cursor: next.as_deref(), ..FIRST_PAGE }).await;
        assert_eq!(ids(&rest.unwrap().records), ids([last]), "{sort}");
    }
}

#[tokio::test]
async fn templates_secrets_and_logins_are_their_projects_alone() {
    let fixture = Fixture::new().await;
    let (store, own, other) = (&fixture.store, &fixture.project.id, crate::support::project());
    fixture.store.put(&other).await.unwrap();
    for (id, project) in [("foreign", &other.id), ("own", own)] {
        let fields = json!({
            "id": id, "project": project, "name": "a", "snapshot": "snap_a", "hash": "same", "request": "",
            "registry": "a", "login": "", "created_at": 1, "updated_at": 1,
        });
        let batch = Batch::new().put(&from::<TemplateRecord>(fields.clone()));
        fixture
            .commit(batch.put(&from::<SecretRecord>(fields.clone())).put(&from::<LoginRecord>(fields)))
            .await;
    }
    assert_eq!(ids(&store.templates(own).await.unwrap()), ["own"]);
    assert_eq!(ids(&store.template_with_hash(own, "same").await.unwrap()), ["own"]);
    assert_eq!(ids(&store.secrets(own).await.unwrap()), ["own"]);
    assert_eq!(ids(&store.logins(own).await.unwrap()), ["own"]);
}

#[tokio::test]
async fn deliveries_follow_their_events_and_go_with_them() {
    let fixture = Fixture::new().await;
    let (store, project, id) = (&fixture.store, &fixture.project.id, WebhookId::random());
    let webhook =
        json!({ "id": id, "project": project, "target": "", "kinds": [], "after": 0, "created_at": 1 });
    let mut batch = Batch::new().put(&from::<WebhookRecord>(webhook));
    for (at, (name, state, due)) in
        (1..).zip([("c", "retrying", Some(9)), ("b", "retrying", Some(8)), ("a", "failed", None)])
    {
        let event = Event { id: at, ..event(SandboxCreated, "a", at) };
        let delivery = json!({
            "id": name, "event": event, "state": state, "attempts": 1, "lastAttemptAt": 1, "nextAttemptAt": due,
        });
        batch = batch
            .tell(project, &event)
            .put(&DeliveryRecord { webhook: id.clone(), delivery: from(delivery) });
    }
    fixture.commit(batch).await;
    let listed = async |state| ids(&store.deliveries(&id, state, FIRST_PAGE).await.unwrap().records).concat();

    assert_eq!(ids(&store.webhooks(project).await.unwrap()), [id.as_ref()]);
    assert_eq!([listed(None).await, listed(Some(DeliveryState::Retrying)).await], ["cba", "cb"]);
    assert_eq!(ids(&store.last_delivery(&id).await.unwrap()), ["a"]);
    assert_eq!(ids(&store.next_retry(&id).await.unwrap()), ["b"]);
    store.remove_events_before(project, 3).await.unwrap();
    assert_eq!(listed(None).await, "a");
}

#[tokio::test]
async fn receipts_go_by_their_age() {
    let fixture = Fixture::new().await;
    let batch =
        Batch::new().put(&receipt("old", "")).put(&Receipt { created_at: 2, ..receipt("recent", "") });
    fixture.commit(batch).await;
    fixture.store.remove_receipts_before(2).await.unwrap();
    assert_eq!(ids(&fixture.store.all::<Receipt>().await.unwrap()), ["recent"]);
}
