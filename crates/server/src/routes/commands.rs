//! Commands, beneath a session's path.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use forkyard_sandbox::Commands;
use forkyard_wire::{
    CommandId, CommandList, CommandReply, CommandRequest, KillRequest, LogLine, OutputQuery, Role, SessionId,
    StdinRequest, WaitQuery,
};
use utoipa_axum::routes;

use crate::auth::{Acting, Audited, Caller};
use crate::error::{Answer, Failure};
use crate::extract::{Body, Keyed, Path, Query};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};
use crate::{present, stream};

pub type Ids = Path<(SessionId, CommandId)>;

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(run), Role::Run, AuditAs::Write("command.run"), Repeat::IfKeyed),
        route(routes!(list), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(get), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(logs), Role::Read, AuditAs::Read("command.read"), Repeat::Allowed),
        route(routes!(kill), Role::Run, AuditAs::Write("command.kill"), Repeat::Allowed).may_use_reserve(),
        route(routes!(stdin), Role::Run, AuditAs::Write("command.write"), Repeat::Never),
    ])
}

/// Our own routes, which still answer once the session has ended.
pub fn records() -> Routes {
    Routes::new([
        route(routes!(get_record), Role::Read, AuditAs::Routine, Repeat::Allowed),
        route(routes!(kept_logs), Role::Read, AuditAs::Read("command.read"), Repeat::Allowed),
        route(routes!(output), Role::Read, AuditAs::Read("command.read"), Repeat::Allowed),
    ])
}

/// Start a command. With `wait`, the reply is a stream: the command, its output if `logs` is set, and
/// the command again as it ended.
#[utoipa::path(
    post,
    path = "/cmd",
    request_body = CommandRequest,
    responses((status = OK, content((CommandReply = "application/json"), (LogLine = "application/x-ndjson")))),
)]
async fn run(
    State(commands): State<Arc<Commands>>,
    Extension(project): Caller,
    Extension(trail): Audited,
    Path(session): Path<SessionId>,
    Keyed(request, key): Keyed<CommandRequest>,
) -> Result<Response, Failure> {
    let (wait, logs) = (request.wait == Some(true), request.logs == Some(true));
    let handle = commands.run(&project, &session, request.into_spec()?, key).await?;
    trail.concerning("command", handle.id().as_ref());
    Ok(if wait {
        stream::run(handle, logs)
    } else {
        Json(present::command_reply(handle.as_started())).into_response()
    })
}

/// List the newest 1,000 commands, whether or not the session still runs.
#[utoipa::path(get, path = "/cmd", responses((status = OK, body = CommandList)))]
async fn list(
    State(commands): State<Arc<Commands>>,
    Extension(project): Caller,
    Path(session): Path<SessionId>,
) -> Answer<CommandList> {
    let commands = commands.list(&project, &session).await?;
    Ok(Json(CommandList { commands: commands.into_iter().map(present::command).collect() }))
}

/// Get a command, or wait for it.
#[utoipa::path(get, path = "/cmd/{commandId}", params(WaitQuery), responses((status = OK, body = CommandReply)))]
async fn get(
    State(commands): State<Arc<Commands>>,
    Extension(project): Caller,
    Extension(actor): Acting,
    Path((session, id)): Ids,
    Query(query): Query<WaitQuery>,
) -> Result<Response, Failure> {
    let handle = commands.get(&project, &session, &id).await?;
    Ok(if query.wait {
        stream::wait(commands.attend(handle, &actor).await?)
    } else {
        Json(present::command_reply(handle.command())).into_response()
    })
}

/// Stream a command's output from its first byte until it ends.
#[utoipa::path(get, path = "/cmd/{commandId}/logs", responses((status = OK, body = LogLine, content_type = "application/x-ndjson")))]
async fn logs(
    State(commands): State<Arc<Commands>>,
    Extension(project): Caller,
    Extension(actor): Acting,
    Path((session, id)): Ids,
) -> Result<Response, Failure> {
    Ok(stream::logs(&commands.attend(commands.get(&project, &session, &id).await?, &actor).await?))
}

/// Send a command a signal.
#[utoipa::path(post, path = "/cmd/{commandId}/kill", request_body = KillRequest, responses((status = OK, body = CommandReply)))]
pub async fn kill(
    State(commands): State<Arc<Commands>>,
    Extension(project): Caller,
    Extension(actor): Acting,
    Path((session, id)): Ids,
    Body(request): Body<KillRequest>,
) -> Answer<CommandReply> {
    Ok(Json(present::command_reply(
        commands.kill(&project, &session, &id, request.into_signal()?, &actor).await?,
    )))
}

/// Write to, or close, the input of a command that was started with `attachStdin`.
#[utoipa::path(post, path = "/cmd/{commandId}/stdin", request_body = StdinRequest, responses((status = OK, body = CommandReply)))]
async fn stdin(
    State(commands): State<Arc<Commands>>,
    Extension(project): Caller,
    Path((session, id)): Ids,
    Body(request): Body<StdinRequest>,
) -> Answer<CommandReply> {
    let (command, written) = commands.write_stdin(&project, &session, &id, request.into_chunk()?).await?;
    Ok(Json(CommandReply { command: present::command(command), bytes_written: Some(written) }))
}

/// Get a command's record, which says how it ended, whether or not its session still runs.
#[utoipa::path(get, path = "/forkyard/v1/sessions/{sessionId}/commands/{commandId}", responses((status = OK, body = CommandReply)))]
async fn get_record(
    State(commands): State<Arc<Commands>>,
    Extension(project): Caller,
    Path((session, id)): Ids,
) -> Answer<CommandReply> {
    Ok(Json(present::command_reply(commands.record(&project, &session, &id).await?)))
}

/// Stream a command's output, also after its session has ended, within the project's log retention.
#[utoipa::path(
    get,
    path = "/forkyard/v1/sessions/{sessionId}/commands/{commandId}/logs",
    responses((status = OK, body = LogLine, content_type = "application/x-ndjson")),
)]
async fn kept_logs(
    State(commands): State<Arc<Commands>>,
    Extension(project): Caller,
    Extension(actor): Acting,
    Path((session, id)): Ids,
) -> Result<Response, Failure> {
    Ok(stream::logs(&commands.attend(commands.logged(&project, &session, &id).await?, &actor).await?))
}

/// Stream a command's output byte for byte, with `data` in base 64. The last line is `{command}`.
#[utoipa::path(
    get,
    path = "/forkyard/v1/sessions/{sessionId}/commands/{commandId}/output",
    params(OutputQuery),
    responses((status = OK, body = LogLine, content_type = "application/x-ndjson")),
)]
async fn output(
    State(commands): State<Arc<Commands>>,
    Extension(project): Caller,
    Extension(actor): Acting,
    Path((session, id)): Ids,
    Query(query): Query<OutputQuery>,
) -> Result<Response, Failure> {
    let handle = commands.logged(&project, &session, &id).await?;
    Ok(stream::exact(if query.follow { commands.attend(handle, &actor).await? } else { handle }, query))
}
