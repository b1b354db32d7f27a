//! Images. The operator's are for every project, and those that a project pulls are its own.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_storage::{ImageCatalog, ImagePuller, RegistryLogins};
use forkyard_wire::{
    AliasRequest, ImageList, ImageReply, Login, PullList, PullRequest, RegistryLoginList, RegistryLoginReply,
    Role,
};
use utoipa_axum::routes;

use crate::auth::Caller;
use crate::error::Answer;
use crate::extract::{Body, Path, upload};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

/// An image may come from a program that is silent while it prepares the archive.
const IMPORT_READ_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(list), Role::Read, AuditAs::Routine, Repeat::Allowed).wrong_method_role(Role::Operator),
        route(routes!(import), Role::Operator, AuditAs::Write("image.import"), Repeat::Allowed)
            .upload(IMPORT_READ_TIMEOUT),
        route(routes!(delete), Role::Operator, AuditAs::Write("image.delete"), Repeat::Allowed)
            .may_use_reserve(),
        route(routes!(alias), Role::Operator, AuditAs::Write("image.alias"), Repeat::Allowed),
        route(routes!(pull), Role::Run, AuditAs::Write("image.pull"), Repeat::Allowed),
        route(routes!(list_pulls), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(delete_pulled), Role::Run, AuditAs::Write("image.delete"), Repeat::Allowed)
            .may_use_reserve(),
        route(routes!(list_logins), Role::Read, AuditAs::Routine, Repeat::Allowed)
            .wrong_method_role(Role::Operator),
        route(routes!(set_login), Role::Admin, AuditAs::Write("registry.login"), Repeat::Allowed),
        route(routes!(delete_login), Role::Admin, AuditAs::Write("registry.logout"), Repeat::Allowed)
            .may_use_reserve(),
    ])
    .name_kind("image")
}

/// List the operator's images and those that the project has pulled.
#[utoipa::path(get, path = "/forkyard/v1/images", responses((status = OK, body = ImageList)))]
async fn list(
    State(image_catalog): State<Arc<ImageCatalog>>,
    Extension(project): Caller,
) -> Answer<ImageList> {
    Ok(Json(ImageList { images: image_catalog.list(&project).await? }))
}

/// Import an OCI or Docker archive under a name. Sandboxes made from an earlier image of that name keep theirs.
#[utoipa::path(
    put,
    path = "/forkyard/v1/images/{name}",
    request_body(content_type = "application/x-tar"),
    responses((status = OK, body = ImageReply)),
)]
async fn import(
    State(image_catalog): State<Arc<ImageCatalog>>,
    Path(name): Path<String>,
    archive: axum::body::Body,
) -> Answer<ImageReply> {
    Ok(Json(ImageReply { image: image_catalog.import(name, upload(archive)).await? }))
}

/// Remove one of the operator's names. The image goes once no name, sandbox or snapshot has it.
#[utoipa::path(delete, path = "/forkyard/v1/images/{name}", responses((status = OK, body = ImageReply)))]
async fn delete(
    State(image_catalog): State<Arc<ImageCatalog>>,
    Path(name): Path<String>,
) -> Answer<ImageReply> {
    Ok(Json(ImageReply { image: image_catalog.delete(&name).await? }))
}

/// Point a name at an image, for every project.
#[utoipa::path(put, path = "/forkyard/v1/image-aliases/{name}", request_body = AliasRequest, responses((status = OK, body = ImageReply)))]
async fn alias(
    State(image_catalog): State<Arc<ImageCatalog>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    Body(request): Body<AliasRequest>,
) -> Answer<ImageReply> {
    Ok(Json(ImageReply { image: image_catalog.alias(&project, &name, request).await? }))
}

/// Pull an image for the project, and reply when it is ready. The pull goes on if the caller hangs up.
#[utoipa::path(post, path = "/forkyard/v1/pulls", request_body = PullRequest, responses((status = OK, body = ImageReply)))]
async fn pull(
    State(puller): State<Arc<ImagePuller>>,
    Extension(project): Caller,
    Body(request): Body<PullRequest>,
) -> Answer<ImageReply> {
    Ok(Json(ImageReply { image: puller.pull_anew(project, request).await? }))
}

/// List the project's pulls that are under way, with their progress.
#[utoipa::path(get, path = "/forkyard/v1/pulls", responses((status = OK, body = PullList)))]
async fn list_pulls(State(puller): State<Arc<ImagePuller>>, Extension(project): Caller) -> Json<PullList> {
    Json(PullList { pulls: puller.pulls(&project) })
}

/// Remove an image that the project has pulled. Its sandboxes and snapshots keep working.
#[utoipa::path(delete, path = "/forkyard/v1/pulled-images/{name}", responses((status = OK, body = ImageReply)))]
async fn delete_pulled(
    State(image_catalog): State<Arc<ImageCatalog>>,
    Extension(project): Caller,
    Path(name): Path<String>,
) -> Answer<ImageReply> {
    Ok(Json(ImageReply { image: image_catalog.delete_pulled(&project, &name).await? }))
}

/// List the project's logins to registries, without their passwords.
#[utoipa::path(get, path = "/forkyard/v1/registry-logins", responses((status = OK, body = RegistryLoginList)))]
async fn list_logins(
    State(logins): State<Arc<RegistryLogins>>,
    Extension(project): Caller,
) -> Answer<RegistryLoginList> {
    Ok(Json(RegistryLoginList { logins: logins.list(&project).await? }))
}

/// Add or replace the login that the project's pulls from a registry use.
#[utoipa::path(put, path = "/forkyard/v1/registry-logins/{registry}", request_body = Login, responses((status = OK, body = RegistryLoginReply)))]
async fn set_login(
    State(logins): State<Arc<RegistryLogins>>,
    Extension(project): Caller,
    Path(registry): Path<String>,
    Body(login): Body<Login>,
) -> Answer<RegistryLoginReply> {
    Ok(Json(RegistryLoginReply { login: logins.set(project, &registry, login).await? }))
}

/// Delete a login. The images that were pulled with it stay.
#[utoipa::path(delete, path = "/forkyard/v1/registry-logins/{registry}", responses((status = OK, body = RegistryLoginReply)))]
async fn delete_login(
    State(logins): State<Arc<RegistryLogins>>,
    Extension(project): Caller,
    Path(registry): Path<String>,
) -> Answer<RegistryLoginReply> {
    Ok(Json(RegistryLoginReply { login: logins.delete(&project, &registry).await? }))
}
