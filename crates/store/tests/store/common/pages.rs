//! Lists, a page at a time.

use forkyard_model::SandboxFilter;
use forkyard_model::SortOrder;
use forkyard_store::{Batch, Error, PageRequest, SandboxRecord};
use serde_json::{Value, json};

use super::Fixture;
use crate::support::{FIRST_PAGE, from, project};

async fn list(
    fixture: &Fixture,
    query: Value,
    page: PageRequest<'_>,
) -> Result<(String, Option<String>), Error> {
    let filter = SandboxFilter {
        sort_by: from::<Option<_>>(query["sortBy"].clone()).unwrap_or_default(),
        name_prefix: from(query["namePrefix"].clone()),
        tag: query["tags"]
            .as_str()
            .and_then(|tag| tag.split_once(':'))
            .map(|(key, value)| (key.into(), value.into())),
        status: from(query["status"].clone()),
        family_of: from(query["familyOf"].clone()),
    };
    let page = fixture.store.sandboxes(&fixture.project.id, &filter, page).await?;
    Ok((page.records.into_iter().map(|sandbox| sandbox.name).collect(), page.next))
}

/// Sandboxes with one letter each for a name, which all share their time of creation.
async fn fixture_with(names: &str) -> (Fixture, Vec<SandboxRecord>) {
    let fixture = Fixture::new().await;
    let sandbox = |name: char| SandboxRecord {
        id: format!("box_{name}").parse().unwrap(),
        ..fixture.sandbox(&name.to_string())
    };
    let sandboxes: Vec<_> = names.chars().map(sandbox).collect();
    fixture.commit(sandboxes.iter().fold(Batch::new(), Batch::put)).await;
    (fixture, sandboxes)
}

#[tokio::test]
async fn pages_give_each_record_once_even_where_the_order_ties() {
    let (fixture, _) = fixture_with("dbfaec").await;
    for sort in ["createdAt", "name", "statusUpdatedAt", "currentSnapshotId"] {
        for (order, expected) in [(SortOrder::Asc, ["abc", "def"]), (SortOrder::Desc, ["fed", "cba"])] {
            let page = async |cursor| {
                list(&fixture, json!({ "sortBy": sort }), PageRequest { size: 3, order, cursor })
                    .await
                    .unwrap()
            };
            let (first, cursor) = page(None).await;
            let (second, end) = page(cursor.as_deref()).await;
            assert_eq!([first, second], expected, "{sort}");
            assert_eq!(end, None);
        }
    }
}

#[tokio::test]
async fn a_cursor_keeps_its_place_while_records_come_and_go() {
    let (fixture, sandboxes) = fixture_with("bdfh").await;
    let by_name = || json!({ "sortBy": "name" });
    let (_, cursor) = list(&fixture, by_name(), PageRequest { size: 2, ..FIRST_PAGE }).await.unwrap();
    fixture
        .commit(Batch::new().remove(&sandboxes[1]).put(&fixture.sandbox("a")).put(&fixture.sandbox("e")))
        .await;

    let rest = PageRequest { cursor: cursor.as_deref(), ..FIRST_PAGE };
    assert_eq!(list(&fixture, by_name(), rest).await.unwrap().0, "efh");
}

#[tokio::test]
async fn a_cursor_of_another_order_or_of_no_list_is_refused() {
    let (fixture, _) = fixture_with("ab").await;
    let one = PageRequest { size: 1, ..FIRST_PAGE };
    let (_, by_name) = list(&fixture, json!({ "sortBy": "name" }), one).await.unwrap();
    for cursor in [by_name.as_deref(), Some("' OR 1"), Some("")] {
        assert!(matches!(list(&fixture, json!({}), PageRequest { cursor, ..one }).await, Err(Error::Cursor)));
    }
}

#[tokio::test]
async fn filters_match_exactly_and_never_reach_another_project() {
    let (fixture, mut sandboxes) = fixture_with("abc").await;
    sandboxes[0].settings.tags = from(json!({ "share": "50%" }));
    sandboxes[1].settings.tags = from(json!({ "share": "500" }));
    sandboxes[1].status = from(json!("stopped"));
    sandboxes[2].lineage = from(json!({ "parent": "a", "family": sandboxes[0].id }));
    let other = project();
    let foreign =
        SandboxRecord { id: "box_z".parse().unwrap(), project: other.id.clone(), ..sandboxes[0].clone() };
    fixture.commit(sandboxes.iter().fold(Batch::new().put(&other).put(&foreign), Batch::put)).await;

    for (query, expected) in [
        (json!({}), "abc"),
        (json!({ "tags": "share:50%" }), "a"),
        (json!({ "status": "stopped" }), "b"),
        (json!({ "familyOf": "c" }), "ac"),
        (json!({ "namePrefix": "c" }), "c"),
        (json!({ "namePrefix": "%" }), ""),
    ] {
        assert_eq!(list(&fixture, query.clone(), FIRST_PAGE).await.unwrap().0, expected, "{query}");
    }
}
