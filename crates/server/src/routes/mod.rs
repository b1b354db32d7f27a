//! Every route that needs a key.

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
mod sessions;
mod snapshots;
mod state;
mod templates;
mod terminals;
mod v1;
mod webhooks;

use utoipa_axum::router::OpenApiRouter;

pub use self::egress::well_known;

use crate::Shared;

type Routes = OpenApiRouter<Shared>;

pub fn all() -> Routes {
    let in_session = commands::routes().merge(files::routes());
    Routes::new()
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
        .merge(templates::routes())
        .merge(drives::routes())
        .merge(nodes::routes())
        .merge(pool::routes())
        .merge(ports::routes())
        .merge(terminals::routes())
        .merge(egress::routes())
}
