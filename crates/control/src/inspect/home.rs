//! `~` and `~USER` at the start of a path, which mean what they do in a shell.

use std::sync::Arc;

use forkyard_protocol::inspect::Browse;
use forkyard_protocol::keeper::Tool;
use forkyard_protocol::{MAX_PATH_BYTES, Name};
use forkyard_store::Project;
use forkyard_wire::ApiError;
use futures_util::TryStreamExt;

use super::view;
use crate::Control;
use crate::error::Result;
use crate::machine::default_user;
use crate::still::Subject;

/// Gives any other path as it is, and so one that names no user of the subject's.
pub async fn expand_home(
    control: &Arc<Control>,
    project: &Project,
    subject: &Subject,
    path: Name,
) -> Result<Name> {
    let Some(after) = path.0.strip_prefix(b"~") else { return Ok(path) };
    let (user, rest) = after.split_at(after.iter().position(|byte| *byte == b'/').unwrap_or(after.len()));
    if user.first().is_some_and(|first| !first.is_ascii_alphabetic() && *first != b'_')
        || user.contains(&b':')
    {
        return Ok(path);
    }
    let turn = (control.tool_turns.take(&project.id).await, control.slots.permit(&project.id)?);
    let still = control.still(project, subject).await?;
    let name = match user {
        [] => default_user(&still.machine, &control.image(&still.machine.image).await?),
        name => String::from_utf8_lossy(name).into_owned(),
    };
    let tool = Tool::Browse { view: view(&still) };
    let mut answer = control.start_tool(tool, &Browse::Home { user: name }, (still, turn)).download().await?;
    let mut home = Vec::new();
    while home.len() <= MAX_PATH_BYTES
        && let Some(chunk) = answer.try_next().await?
    {
        home.extend(chunk);
    }
    if home.is_empty() && !user.is_empty() {
        return Ok(path);
    }
    if !home.starts_with(b"/") || home.contains(&0) || home.len() + rest.len() > MAX_PATH_BYTES {
        return Err(ApiError::invalid(
            "path",
            "/etc/passwd gives the user no home directory that can be used",
        )
        .into());
    }
    Ok(Name([&home, rest].concat()))
}
