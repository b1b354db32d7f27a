//! The audit log: who sees an entry, and that nobody changes it.

use forkyard_model::{AuditQuery, ProjectId, Role, SortOrder};
use forkyard_store::{AuditRecord, Batch, Durability, PageRequest, ProjectRecord};
use serde_json::json;

use super::Fixture;
use crate::support::{FIRST_PAGE, from, ids, project};

/// A time in the 23rd century.
const FAR_AHEAD: u64 = 8_000_000_000_000;

fn entry(id: &str, role: Role, home: &ProjectRecord, object: &str) -> AuditRecord {
    let actor = json!({ "name": "ci", "role": role, "teamId": home.team, "projectId": home.id });
    let entry = json!({
        "id": id, "at": 1, "actor": actor, "action": "some.action", "objects": [object], "outcome": "succeeded",
    });
    AuditRecord { entry: from(entry), kept_until: FAR_AHEAD }
}

#[tokio::test]
async fn an_entry_can_be_neither_replaced_nor_removed_early() {
    let fixture = Fixture::new().await;
    let kept = entry("a", Role::Run, &fixture.project, "sandbox:a");
    fixture.store.put(&kept).await.unwrap();

    let shortened = AuditRecord { kept_until: 1, ..kept.clone() };
    for batch in [Batch::new().put(&shortened), Batch::new().remove(&kept)] {
        assert!(fixture.store.commit(batch, Durability::Process).await.is_err());
    }
    assert!(fixture.store.remove_audit_before(u64::MAX, u64::MAX).await.is_err(), "it has its own clock");
    assert_eq!(fixture.store.get::<AuditRecord>("a").await.unwrap().unwrap().kept_until, FAR_AHEAD);
}

#[tokio::test]
async fn retention_removes_what_is_both_old_and_past_its_promise() {
    let fixture = Fixture::new().await;
    let promised = |id: &str| entry(id, Role::Run, &fixture.project, "sandbox:a");
    let due = |id: &str| AuditRecord { kept_until: 2, ..promised(id) };
    let mut recent = due("recent");
    recent.entry.at = 5;
    let batch = Batch::new().put(&promised("promised")).put(&recent);
    fixture.commit((0..250).fold(batch, |batch, id| batch.put(&due(&id.to_string())))).await;

    fixture.store.remove_audit_before(5, 10).await.unwrap();
    assert_eq!(ids(&fixture.store.all::<AuditRecord>().await.unwrap()), ["promised", "recent"]);
}

#[tokio::test]
async fn a_role_sees_no_further_than_it_manages() {
    let fixture = Fixture::new().await;
    let home = &fixture.project;
    let entries = [
        entry("a", Role::Operator, home, "sandbox:a"),
        entry("b", Role::Owner, home, "key:b"),
        entry("c", Role::Run, &ProjectRecord { id: ProjectId::random(), ..home.clone() }, "sandbox:c"),
        entry("d", Role::Operator, home, "team:d"),
        entry("e", Role::Run, &project(), "sandbox:e"),
    ];
    fixture.commit(entries.iter().fold(Batch::new(), Batch::put)).await;

    for (role, seen) in [(Role::Run, ""), (Role::Admin, "a"), (Role::Owner, "abc"), (Role::Operator, "abcde")]
    {
        let page = fixture.store.audit_under(role, home, &AuditQuery::default(), FIRST_PAGE).await.unwrap();
        assert_eq!(ids(&page.records).concat(), seen, "{role}");
    }
}

#[tokio::test]
async fn entries_are_found_by_action_outcome_and_time_a_page_at_a_time() {
    let fixture = Fixture::new().await;
    let home = &fixture.project;
    let entries =
        [("a", 1, "file.read"), ("b", 2, "file.write"), ("c", 3, "files.list")].map(|(id, at, action)| {
            let mut record = entry(id, Role::Run, home, "sandbox:a");
            (record.entry.at, record.entry.action) = (at, action.to_owned());
            record
        });
    fixture.commit(entries.iter().fold(Batch::new(), Batch::put)).await;
    let find = async |query, page: PageRequest<'_>| {
        let page = fixture.store.audit_under(Role::Admin, home, &from(query), page).await.unwrap();
        (ids(&page.records).concat(), page.next)
    };
    for (query, expected) in [
        (json!({ "action": "File" }), "ab"),
        (json!({ "action": "file.write" }), "b"),
        (json!({ "outcome": "succeeded", "since": 2, "until": 3 }), "b"),
        (json!({ "outcome": "failed" }), ""),
    ] {
        assert_eq!(find(query, FIRST_PAGE).await.0, expected);
    }
    for (order, expected) in [(SortOrder::Asc, ["ab", "c"]), (SortOrder::Desc, ["cb", "a"])] {
        let (first, cursor) = find(json!({}), PageRequest { size: 2, order, cursor: None }).await;
        let (second, _) = find(json!({}), PageRequest { size: 2, order, cursor: cursor.as_deref() }).await;
        assert_eq!([first, second], expected);
    }
}
