//! Images. The operator imports them, and every project can list them and start sandboxes from them.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use forkyard_wire::{ImageList, ImageReply};
use utoipa_axum::routes;

use super::Routes;
use crate::Shared;
use crate::error::Answer;
use crate::extract::{Path, upload};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list)).routes(routes!(import))
}

/// List images.
#[utoipa::path(get, path = "/forkyard/v1/images", responses((status = OK, body = ImageList)))]
async fn list(State(control): State<Shared>) -> Answer<ImageList> {
    Ok(Json(ImageList { images: control.images().await? }))
}

/// Import an OCI archive under a name. Sandboxes made from an earlier image of that name keep theirs.
#[utoipa::path(
    put,
    path = "/forkyard/v1/images/{name}",
    request_body(content_type = "application/x-tar"),
    responses((status = OK, body = ImageReply)),
)]
async fn import(
    State(control): State<Shared>,
    Path(name): Path<String>,
    archive: Body,
) -> Answer<ImageReply> {
    Ok(Json(ImageReply { image: control.import_image(name, upload(archive)).await? }))
}
