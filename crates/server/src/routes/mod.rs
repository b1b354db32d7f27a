//! Every route that needs a key or a token.

mod activity;
mod commands;
mod drives;
mod egress;
mod explain;
mod files;
mod images;
mod inspect;
mod nodes;
mod pool;
mod ports;
mod project;
mod record;
mod sandboxes;
mod services;
mod sessions;
mod snapshots;
mod state;
mod templates;
mod terminals;
mod v1;
mod webhooks;

pub use self::egress::well_known;
use crate::router::Routes;

pub fn all() -> Routes {
    let in_session = commands::routes().merge(files::routes());
    Routes::default()
        .merge(sandboxes::routes())
        .merge(sessions::routes())
        .merge(snapshots::routes())
        .nest("/v2/sandboxes/sessions/{sessionId}", in_session.clone())
        .merge(v1::routes())
        .nest("/v1/sandboxes/{sessionId}", in_session)
        .merge(commands::records())
        .merge(activity::routes())
        .merge(explain::routes())
        .merge(images::routes())
        .merge(inspect::routes())
        .merge(crate::mcp::routes())
        .merge(project::routes())
        .merge(record::routes())
        .merge(webhooks::routes())
        .merge(state::routes())
        .merge(services::routes())
        .merge(templates::routes())
        .merge(drives::routes())
        .merge(nodes::routes())
        .merge(pool::routes())
        .merge(ports::routes())
        .merge(terminals::routes())
        .merge(egress::routes())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde_json::Value;

    /// The table is checked in, so that a change to a role, an audit name or a rule for repeating shows in review.
    #[test]
    fn the_checked_in_table_is_current() {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("routes.txt");
        let current = super::all().table();
        if std::env::var_os("UPDATE_OPENAPI").is_some() {
            std::fs::write(&file, &current).unwrap();
        }
        let stale = std::fs::read_to_string(&file).unwrap() != current;
        assert!(!stale, "routes.txt is stale: run this test with UPDATE_OPENAPI=1 and review the change");
    }

    #[test]
    fn every_documented_route_is_declared_once() {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/openapi.json");
        let document: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let table = super::all().table();
        for (path, methods) in document["paths"].as_object().unwrap() {
            for method in methods.as_object().unwrap().keys() {
                let route = format!("{} {path} ", method.to_uppercase());
                assert_eq!(table.lines().filter(|line| line.starts_with(&route)).count(), 1, "{route}");
            }
        }
    }
}
