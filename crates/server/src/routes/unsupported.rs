//! Vercel's routes that this server lacks. They say so, where a 404 would read as a missing object.

use axum::routing::{MethodRouter, any};
use forkyard_wire::ApiError;

use super::Routes;
use crate::Shared;
use crate::error::Failure;

pub fn routes() -> Routes {
    let drives = refuse("drives", "sandboxes keep files on their own disks only");
    Routes::new()
        .route(
            "/v2/sandboxes/sessions/{sessionId}/interactive",
            refuse("interactive", "there are no terminals"),
        )
        .route("/v2/sandboxes/drives", drives.clone())
        .route("/v2/sandboxes/drives/{*rest}", drives.clone())
        .route("/v1/drives", drives.clone())
        .route("/v1/drives/{*rest}", drives)
}

fn refuse(feature: &'static str, reason: &'static str) -> MethodRouter<Shared> {
    any(async move || Failure::from(ApiError::unsupported(feature, reason)))
}
