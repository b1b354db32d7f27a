//! Sandboxes by name. The versions of create differ only in their defaults.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_sandbox::{Creator, Deleter, Forker, Resumer, SandboxQueries, Updater};
use forkyard_wire::{
    ApiError, DAY, DEFAULT_RUNTIME, DeleteQuery, KeepLastSnapshots, PageQuery, ResumeQuery, Role,
    SandboxList, SandboxQuery, SandboxReply, SandboxRequest, Source,
};
use utoipa_axum::routes;

use crate::auth::{Caller, check_project};
use crate::error::Answer;
use crate::extract::{Body, Keyed, Path, Query};
use crate::present::Presenter;
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    let fork = Routes::new([route(routes!(fork), Role::Run, AuditAs::Write("sandbox.fork"), Repeat::AddKey)]);
    Routes::new([
        route(routes!(create_v2), Role::Run, AuditAs::Write("sandbox.create"), Repeat::AddKey),
        route(routes!(list), Role::Read, AuditAs::Routine, Repeat::Allowed).may_use_reserve(),
        route(routes!(create_v3), Role::Run, AuditAs::Write("sandbox.create"), Repeat::AddKey)
            .wrong_get_is_routine(),
        route(routes!(create_v4), Role::Run, AuditAs::Write("sandbox.create"), Repeat::AddKey)
            .wrong_get_is_routine(),
        route(routes!(get), Role::Read, AuditAs::IfResuming("sandbox.resume"), Repeat::Allowed)
            .may_use_reserve(),
        route(routes!(update), Role::Run, AuditAs::Write("sandbox.update"), Repeat::Allowed),
        route(routes!(delete), Role::Run, AuditAs::Write("sandbox.delete"), Repeat::Allowed)
            .may_use_reserve(),
    ])
    .nest("/v2", fork.clone())
    .nest("/v3", fork)
    .name_kind("sandbox")
}

/// Create a sandbox, by default with the runtime `node24`.
#[utoipa::path(post, path = "/v2/sandboxes", request_body = SandboxRequest, responses((status = OK, body = SandboxReply)))]
pub async fn create_v2(
    creator: State<Arc<Creator>>,
    presenter: State<Arc<Presenter>>,
    caller: Caller,
    Keyed(mut request, key): Keyed<SandboxRequest>,
) -> Answer<SandboxReply> {
    if request.image.is_none() && !matches!(request.source, Some(Source::Snapshot { .. })) {
        request.runtime.get_or_insert_with(|| DEFAULT_RUNTIME.to_owned());
    }
    create(creator, presenter, caller, Keyed(request, key)).await
}

/// Create a sandbox, by default from the image `vercel/sandbox/universal`.
#[utoipa::path(post, path = "/v3/sandboxes", request_body = SandboxRequest, responses((status = OK, body = SandboxReply)))]
async fn create_v3(
    creator: State<Arc<Creator>>,
    presenter: State<Arc<Presenter>>,
    caller: Caller,
    Keyed(request, key): Keyed<SandboxRequest>,
) -> Answer<SandboxReply> {
    if request.runtime.is_some() {
        return Err(
            ApiError::invalid("runtime", "this route takes `image`; /v2/sandboxes takes a runtime").into()
        );
    }
    create(creator, presenter, caller, Keyed(request, key)).await
}

/// Create a sandbox as `v3` does, by default keeping only its last snapshot, for seven days.
#[utoipa::path(post, path = "/v4/sandboxes", request_body = SandboxRequest, responses((status = OK, body = SandboxReply)))]
async fn create_v4(
    creator: State<Arc<Creator>>,
    presenter: State<Arc<Presenter>>,
    caller: Caller,
    Keyed(mut request, key): Keyed<SandboxRequest>,
) -> Answer<SandboxReply> {
    request.snapshot_expiration.get_or_insert(7 * DAY);
    request.keep_last_snapshots.get_or_insert(Some(KeepLastSnapshots {
        count: 1,
        expiration: None,
        delete_evicted: true,
    }));
    create_v3(creator, presenter, caller, Keyed(request, key)).await
}

async fn create(
    State(creator): State<Arc<Creator>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Keyed(request, key): Keyed<SandboxRequest>,
) -> Answer<SandboxReply> {
    check_project(&project, "projectId", request.project_id.as_deref())?;
    Ok(Json(presenter.reply(creator.create(project, request.into_spec()?, key).await?)))
}

/// Make a sandbox from another's settings and its current snapshot, or with `__live` its running disk.
/// A field that is given replaces the copy.
#[utoipa::path(post, path = "/sandboxes/{name}/fork", request_body = SandboxRequest, responses((status = OK, body = SandboxReply)))]
async fn fork(
    forker: State<Arc<Forker>>,
    presenter: State<Arc<Presenter>>,
    caller: Caller,
    name: Path<String>,
    Keyed(request, key): Keyed<SandboxRequest>,
) -> Answer<SandboxReply> {
    Ok(Json(
        super::state::fork(forker, presenter, caller, name, Keyed(request.into(), key))
            .await?
            .0
            .forks
            .remove(0),
    ))
}

/// List sandboxes.
#[utoipa::path(get, path = "/v2/sandboxes", params(SandboxQuery, PageQuery), responses((status = OK, body = SandboxList)))]
async fn list(
    State(sandbox_queries): State<Arc<SandboxQueries>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Query(query): Query<SandboxQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<SandboxList> {
    let page = sandbox_queries.sandboxes(&project, &query.into_filter()?, &page).await?;
    let (sandboxes, pagination) = page.show(|sandbox| presenter.sandbox(sandbox));
    Ok(Json(SandboxList { sandboxes, pagination }))
}

/// Get a sandbox with its current session, or resume it.
#[utoipa::path(get, path = "/v2/sandboxes/{name}", params(ResumeQuery), responses((status = OK, body = SandboxReply)))]
async fn get(
    State(sandbox_queries): State<Arc<SandboxQueries>>,
    State(resumer): State<Arc<Resumer>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    Query(query): Query<ResumeQuery>,
) -> Answer<SandboxReply> {
    let (found, resumed) = if query.resume {
        resumer.resume(project, name, query.memory).await?
    } else {
        (sandbox_queries.get_sandbox(&project, &name).await?, false)
    };
    Ok(Json(SandboxReply { resumed: Some(resumed), ..presenter.reply(found) }))
}

/// Replace a sandbox's settings, or roll it back to a snapshot. It never resumes the sandbox.
#[utoipa::path(patch, path = "/v2/sandboxes/{name}", request_body = SandboxRequest, responses((status = OK, body = SandboxReply)))]
async fn update(
    State(updater): State<Arc<Updater>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    Body(request): Body<SandboxRequest>,
) -> Answer<SandboxReply> {
    check_project(&project, "projectId", request.project_id.as_deref())?;
    let (patch, snapshot) = request.into_update()?;
    Ok(Json(presenter.reply(updater.update(project, name, patch, snapshot).await?)))
}

/// Delete a sandbox with its sessions.
#[utoipa::path(delete, path = "/v2/sandboxes/{name}", params(DeleteQuery), responses((status = OK, body = SandboxReply)))]
async fn delete(
    State(deleter): State<Arc<Deleter>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    Query(query): Query<DeleteQuery>,
) -> Answer<SandboxReply> {
    Ok(Json(presenter.reply(deleter.delete(project, name, query.delete_orphan_snapshots).await?)))
}
