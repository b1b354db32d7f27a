//! Text is kept, told apart and ordered by its bytes.

use forkyard_model::Role;
use forkyard_model::{SandboxFilter, SandboxSort};
use forkyard_store::{AuditRecord, Batch, PageRequest, Receipt};
use serde_json::json;

use super::Fixture;
use crate::support::{FIRST_PAGE, from, ids, receipt};

/// In the order of their bytes.
const ODD: [&str; 16] = [
    "a",
    "a\0",
    "a\0b",
    "a\x01",
    "a\x01\x01",
    "a\x01\x02",
    "a\x02",
    "a%",
    "aB",
    "a\\u0000",
    "a_",
    "ae\u{301}",
    "a\u{e9}",
    "a\u{fffd}",
    "a\u{ffff}",
    "a\u{1f980}",
];

#[tokio::test]
async fn no_two_ids_are_mistaken_for_one_another() {
    let fixture = Fixture::new().await;
    fixture.commit(ODD.iter().rev().fold(Batch::new(), |batch, text| batch.put(&receipt(text, text)))).await;
    assert_eq!(ids(&fixture.store.all::<Receipt>().await.unwrap()), ODD);
    for text in ODD {
        assert_eq!(fixture.store.get::<Receipt>(text).await.unwrap().unwrap().request, text);
    }
}

#[tokio::test]
async fn names_are_paged_and_matched_by_their_bytes() {
    let fixture = Fixture::new().await;
    let names = ["1", "B", "a", "a-b", "a1", "aB", "a_a", "aa", "b"];
    fixture
        .commit(names.iter().rev().fold(Batch::new(), |batch, name| batch.put(&fixture.sandbox(name))))
        .await;
    for (prefix, expected) in
        [("", &names[..]), ("a", &names[2..8]), ("a_", &["a_a"]), ("A", &[]), ("a\0", &[])]
    {
        let query = SandboxFilter {
            sort_by: SandboxSort::Name,
            name_prefix: Some(prefix.to_owned()),
            ..SandboxFilter::default()
        };
        let (mut found, mut cursor) = (Vec::new(), None);
        loop {
            let request = PageRequest { size: 2, cursor: cursor.as_deref(), ..FIRST_PAGE };
            let page = fixture.store.sandboxes(&fixture.project.id, &query, request).await.unwrap();
            found.extend(page.records.into_iter().map(|sandbox| sandbox.name));
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        assert_eq!(found, expected, "{prefix:?}");
    }
}

#[tokio::test]
async fn the_audit_log_finds_any_actor_and_object_and_only_those() {
    let fixture = Fixture::new().await;
    let home = &fixture.project;
    let entry = |text| {
        let actor = json!({ "name": text, "role": "run", "teamId": home.team, "projectId": home.id });
        let entry = json!({
            "id": text, "at": 1, "actor": actor, "action": "file.read", "objects": [format!("file:{text}")],
            "outcome": "succeeded",
        });
        AuditRecord { entry: from(entry), kept_until: 1 }
    };
    fixture.commit(ODD.map(entry).iter().fold(Batch::new(), Batch::put)).await;
    for text in ODD {
        for query in [json!({ "actor": text }), json!({ "object": text })] {
            let page = fixture.store.audit_under(Role::Admin, home, &from(query.clone()), FIRST_PAGE).await;
            assert_eq!(ids(&page.unwrap().records), [text], "{query}");
        }
    }
}
