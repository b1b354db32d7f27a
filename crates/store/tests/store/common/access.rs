//! Teams, projects and keys.

use forkyard_model::{Environment, ProjectId, Role};
use forkyard_store::{Batch, KeyRecord, ProjectRecord, TeamRecord};
use serde_json::json;

use super::Fixture;
use crate::support::{FIRST_PAGE, from, ids, project};

#[tokio::test]
async fn a_project_is_found_by_its_team_its_name_and_its_environment() {
    let fixture = Fixture::new().await;
    let (store, home) = (&fixture.store, &fixture.project);
    let team = TeamRecord { id: home.team.clone(), name: "acme".to_owned() };
    let api = ProjectRecord { id: ProjectId::random(), name: "api".to_owned(), ..home.clone() };
    fixture.commit(Batch::new().put(&team).put(&api).put(&project())).await;

    assert_eq!(ids(&store.team_named("acme").await.unwrap()), ids([&team]));
    assert_eq!(ids(&store.projects_of(&team.id).await.unwrap()), ids([&api, home]));
    assert_eq!(ids(&store.project_named("acme", "web", home.environment).await.unwrap()), ids([home]));
    assert!(store.project_named("acme", "web", Environment::Production).await.unwrap().is_none());
    assert!(store.put(&ProjectRecord { id: ProjectId::random(), ..api }).await.is_err());
}

#[tokio::test]
async fn a_role_lists_the_keys_that_it_manages() {
    let fixture = Fixture::new().await;
    let (home, foreign) = (&fixture.project, project());
    let sibling = ProjectRecord { id: ProjectId::random(), name: "api".to_owned(), ..home.clone() };
    let team =
        |project: &ProjectRecord| TeamRecord { id: project.team.clone(), name: project.team.to_string() };
    let batch = Batch::new().put(&team(home)).put(&team(&foreign)).put(&sibling).put(&foreign);
    let keys = [("a", "run", home), ("b", "owner", home), ("c", "run", &sibling), ("d", "run", &foreign)];
    let keys = keys.map(|(name, role, project)| {
        from::<KeyRecord>(json!({
            "id": format!("key_{name}"), "hash": name, "name": name, "role": role, "team": project.team,
            "project": project.id, "created_at": 1,
        }))
    });
    fixture.commit(keys.iter().fold(batch, Batch::put)).await;

    assert_eq!(ids(&fixture.store.key_with_hash("c").await.unwrap()), ["key_c"]);
    for (role, managed) in [(Role::Admin, 1), (Role::Owner, 3), (Role::Operator, 4)] {
        let page = fixture.store.keys_under(role, home, FIRST_PAGE).await.unwrap();
        assert_eq!(ids(&page.records), ids(&keys[..managed]), "{role}");
    }
}
