//! Vercel's routes that this server lacks. They say so, where a 404 would read as a missing object.

use axum::routing::{MethodRouter, any};
use forkyard_wire::ApiError;

use super::Routes;
use crate::Shared;
use crate::error::Failure;

pub fn routes() -> Routes {
    let interactive = refuse("interactive", "there are no terminals");
    Routes::new().route("/v2/sandboxes/sessions/{sessionId}/interactive", interactive)
}

fn refuse(feature: &'static str, reason: &'static str) -> MethodRouter<Shared> {
    any(async move || Failure::from(ApiError::unsupported(feature, reason)))
}
