//! Commands, their input and their output.

use std::collections::BTreeMap;
use std::fmt;

use base64::engine::general_purpose::STANDARD;
use forkyard_model::{ApiError, CommandId, CommandSpec, DAY, EndReason, SessionId, StdinChunk, check};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Command {
    pub id: CommandId,
    pub session_id: SessionId,
    /// The session's id again, under the name that the `v1` routes use.
    pub sandbox_id: SessionId,
    /// The program, as it was given.
    pub name: String,
    pub args: Vec<String>,
    pub cwd: String,
    pub started_at: u64,
    /// Null while it runs. Death by signal `n` gives 128 + `n`.
    #[serialize_always]
    pub exit_code: Option<u8>,
    pub duration_ms: Option<u64>,
    /// Ours: how it ended.
    pub end_reason: Option<EndReason>,
    /// Ours: the signal that killed it.
    pub signal: Option<u8>,
    /// Ours: present, and true, if output past the limit was dropped.
    pub output_truncated: Option<bool>,
    /// Ours: the service that it is a run of.
    pub service: Option<String>,
    /// Ours: if it carries on from saved memory, the id under which it was first started.
    pub continues: Option<CommandId>,
}

#[derive(Clone, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CommandRequest {
    /// Looked up on `PATH`. No shell is involved.
    pub command: String,
    pub args: Option<Vec<String>>,
    pub cwd: Option<String>,
    pub env: Option<BTreeMap<String, String>>,
    pub sudo: Option<bool>,
    /// After this long the command's process group is killed.
    pub timeout: Option<u64>,
    pub attach_stdin: Option<bool>,
    /// Answer with a stream that lasts until the command ends.
    pub wait: Option<bool>,
    /// Put the output in that stream.
    pub logs: Option<bool>,
}

impl CommandRequest {
    pub fn into_spec(self) -> Result<CommandSpec, ApiError> {
        check::path("command", &self.command)?;
        check::arguments(self.args.as_deref().unwrap_or_default())?;
        self.cwd.iter().try_for_each(|cwd| check::path("cwd", cwd))?;
        self.env.iter().try_for_each(check::environment)?;
        check::within("timeout", self.timeout, 1..=365 * DAY)?;
        Ok(CommandSpec {
            program: self.command,
            args: self.args.unwrap_or_default(),
            cwd: self.cwd,
            env: self.env.unwrap_or_default(),
            sudo: self.sudo == Some(true),
            timeout: self.timeout,
            has_stdin: self.attach_stdin == Some(true),
            is_awaited: self.wait == Some(true),
        })
    }
}

// Arguments and environment values must reach no log.
impl fmt::Debug for CommandRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CommandRequest").field("command", &self.command).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// Answer only once the command has ended.
    #[serde(default)]
    pub wait: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KillRequest {
    /// A Linux signal number. 9 reaches the process group, any other the process alone.
    pub signal: u8,
}

impl KillRequest {
    pub fn into_signal(self) -> Result<u8, ApiError> {
        check::within("signal", Some(self.signal.into()), 1..=64).map(|()| self.signal)
    }
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StdinRequest {
    /// Base64.
    pub data: Option<String>,
    /// Where `data` stands in the whole input, which makes the request safe to repeat.
    pub offset: Option<u64>,
    pub close: Option<bool>,
}

impl StdinRequest {
    pub fn into_chunk(self) -> Result<StdinChunk, ApiError> {
        let data = base64::Engine::decode(&STANDARD, self.data.unwrap_or_default());
        let data = data.map_err(|_| ApiError::invalid("data", "it is not base64"))?;
        Ok(StdinChunk { data, offset: self.offset, close: self.close == Some(true) })
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CommandReply {
    pub command: Command,
    /// How much of the whole input the process has accepted. Only when writing to stdin.
    pub bytes_written: Option<u64>,
}

impl From<Command> for CommandReply {
    fn from(command: Command) -> Self {
        Self { command, bytes_written: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CommandList {
    /// Newest first.
    pub commands: Vec<Command>,
}

/// One line of a command's output stream.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "stream", content = "data", rename_all = "lowercase")]
pub enum LogLine {
    Stdout(String),
    Stderr(String),
    /// Ends the stream.
    Error(ApiError),
}
