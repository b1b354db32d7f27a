//! Our additions to Vercel's state model: many forks at once, checkpoints, pauses, rollback and holds.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use forkyard_sandbox::{Checkpointer, Forker, Holds, Pauser, Resumer};
use forkyard_storage::Snapshots;
use forkyard_wire::{
    Empty, ForksReply, ForksRequest, Role, RollbackRequest, SandboxReply, SnapshotId, SnapshotReply,
    SnapshotRequest,
};
use utoipa_axum::routes;

use super::snapshots::Created;
use crate::auth::{Caller, check_project};
use crate::error::Answer;
use crate::extract::{Body, Keyed, Path};
use crate::present::{self, Presenter};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(fork), Role::Run, AuditAs::Write("sandbox.fork"), Repeat::AddKey),
        route(routes!(checkpoint), Role::Run, AuditAs::Write("snapshot.create"), Repeat::Allowed),
        route(routes!(pause), Role::Run, AuditAs::Write("sandbox.pause"), Repeat::Allowed).may_use_reserve(),
        route(routes!(rollback), Role::Run, AuditAs::Write("sandbox.rollback"), Repeat::Allowed),
        route(routes!(hold_sandbox), Role::Run, AuditAs::Write("sandbox.hold"), Repeat::Allowed),
        route(routes!(release_sandbox), Role::Run, AuditAs::Write("sandbox.release"), Repeat::Allowed)
            .may_use_reserve(),
        route(routes!(hold_snapshot), Role::Run, AuditAs::Write("snapshot.hold"), Repeat::Allowed),
        route(routes!(release_snapshot), Role::Run, AuditAs::Write("snapshot.release"), Repeat::Allowed)
            .may_use_reserve(),
    ])
    .name_kind("sandbox")
}

/// Fork a sandbox many times, all or none. Live forks all start from the same instant.
#[utoipa::path(
    post,
    path = "/forkyard/v1/sandboxes/{name}/forks",
    request_body = ForksRequest,
    responses((status = OK, body = ForksReply)),
)]
pub async fn fork(
    State(forker): State<Arc<Forker>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    Keyed(request, key): Keyed<ForksRequest>,
) -> Answer<ForksReply> {
    let named = request.overrides.as_ref().and_then(|overrides| overrides.project_id.as_deref());
    check_project(&project, "projectId", named)?;
    let forks = forker.fork(project, name, request.into_spec()?, key).await?;
    Ok(Json(ForksReply { forks: forks.into_iter().map(|fork| presenter.reply(fork)).collect() }))
}

/// Snapshot a running sandbox without stopping it.
#[utoipa::path(
    post,
    path = "/forkyard/v1/sandboxes/{name}/checkpoints",
    request_body = SnapshotRequest,
    responses((status = CREATED, body = SnapshotReply)),
)]
async fn checkpoint(
    State(checkpointer): State<Arc<Checkpointer>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    Body(request): Body<SnapshotRequest>,
) -> Created<SnapshotReply> {
    Ok((
        StatusCode::CREATED,
        Json(
            present::snapshot(
                checkpointer
                    .checkpoint(project, name, request.expiration, request.memory == Some(true))
                    .await?,
            )
            .into(),
        ),
    ))
}

/// Freeze a running sandbox with its processes. A resume, a command, a file call, a terminal or a visitor wakes it.
#[utoipa::path(post, path = "/forkyard/v1/sandboxes/{name}/pause", responses((status = OK, body = SandboxReply)))]
async fn pause(
    State(pauser): State<Arc<Pauser>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    _: Body<Empty>,
) -> Answer<SandboxReply> {
    Ok(Json(presenter.reply(pauser.pause(project, name).await?)))
}

/// Make a snapshot current. A running sandbox is stopped and then started from it.
#[utoipa::path(
    post,
    path = "/forkyard/v1/sandboxes/{name}/rollback",
    request_body = RollbackRequest,
    responses((status = OK, body = SandboxReply)),
)]
async fn rollback(
    State(resumer): State<Arc<Resumer>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    Body(request): Body<RollbackRequest>,
) -> Answer<SandboxReply> {
    Ok(Json(presenter.reply(resumer.rollback(project, name, request.snapshot_id, request.memory).await?)))
}

/// Hold (PUT) or release (DELETE) a sandbox and its snapshots. Holding stops it and keeps its disk.
#[utoipa::path(put, path = "/forkyard/v1/sandboxes/{name}/hold", responses((status = OK, body = SandboxReply)))]
async fn hold_sandbox(
    State(holds): State<Arc<Holds>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    _: Body<Empty>,
) -> Answer<SandboxReply> {
    Ok(Json(presenter.reply(holds.hold(project, name, true).await?)))
}

/// Hold (PUT) or release (DELETE) a sandbox and its snapshots. Holding stops it and keeps its disk.
#[utoipa::path(delete, path = "/forkyard/v1/sandboxes/{name}/hold", responses((status = OK, body = SandboxReply)))]
async fn release_sandbox(
    State(holds): State<Arc<Holds>>,
    State(presenter): State<Arc<Presenter>>,
    Extension(project): Caller,
    Path(name): Path<String>,
    _: Body<Empty>,
) -> Answer<SandboxReply> {
    Ok(Json(presenter.reply(holds.hold(project, name, false).await?)))
}

/// Hold (PUT) or release (DELETE) a snapshot.
#[utoipa::path(put, path = "/forkyard/v1/snapshots/{snapshotId}/hold", responses((status = OK, body = SnapshotReply)))]
async fn hold_snapshot(
    State(snapshots): State<Arc<Snapshots>>,
    Extension(project): Caller,
    Path(id): Path<SnapshotId>,
    _: Body<Empty>,
) -> Answer<SnapshotReply> {
    Ok(Json(present::snapshot(snapshots.hold(project, id, true).await?).into()))
}

/// Hold (PUT) or release (DELETE) a snapshot.
#[utoipa::path(delete, path = "/forkyard/v1/snapshots/{snapshotId}/hold", responses((status = OK, body = SnapshotReply)))]
async fn release_snapshot(
    State(snapshots): State<Arc<Snapshots>>,
    Extension(project): Caller,
    Path(id): Path<SnapshotId>,
    _: Body<Empty>,
) -> Answer<SnapshotReply> {
    Ok(Json(present::snapshot(snapshots.hold(project, id, false).await?).into()))
}
