//! Terminals: the reply that opens one, and the text messages on its WebSocket.

use std::fmt;

use forkyard_model::{ApiError, CommandSpec};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::CommandRequest;

const DEFAULT_COLUMNS: u16 = 80;
const DEFAULT_ROWS: u16 = 24;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct TerminalReply {
    /// A WebSocket's address, with no query.
    pub url: String,
    /// Goes in the query parameter `token`.
    pub token: String,
}

/// What a client sends as text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum TerminalRequest {
    /// The first message, and only that.
    Start(TerminalStart),
    Resize(TerminalSize),
}

/// What the server sends as text.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum TerminalEvent {
    Exit { code: u8 },
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TerminalStart {
    pub command: String,
    pub args: Option<Vec<String>>,
    /// Entries of the form `NAME=value`.
    pub env: Option<Vec<String>>,
    pub cwd: Option<String>,
    pub cols: Option<u16>,
    pub rows: Option<u16>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TerminalSize {
    pub cols: Option<u16>,
    pub rows: Option<u16>,
}

impl TerminalStart {
    /// The program as a command, under a command's limits.
    pub fn into_command(self) -> Result<CommandSpec, ApiError> {
        let variable = |(index, entry): (usize, &String)| match entry.split_once('=') {
            Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
            None => Err(ApiError::invalid(format_args!("env[{index}]"), "write it as NAME=value")),
        };
        let command = CommandRequest {
            env: Some(self.env.iter().flatten().enumerate().map(variable).collect::<Result<_, _>>()?),
            command: self.command,
            args: self.args,
            cwd: self.cwd,
            sudo: None,
            timeout: None,
            attach_stdin: None,
            wait: None,
            logs: None,
        };
        command.into_spec()
    }
}

impl TerminalSize {
    /// Columns and rows. A client whose own output is no terminal sends none, or zero.
    pub fn or_default(self) -> (u16, u16) {
        let given = |number: Option<u16>| number.filter(|number| *number > 0);
        (given(self.cols).unwrap_or(DEFAULT_COLUMNS), given(self.rows).unwrap_or(DEFAULT_ROWS))
    }
}

// Tokens, arguments and environment values must reach no log.
impl fmt::Debug for TerminalReply {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TerminalReply").field("url", &self.url).finish_non_exhaustive()
    }
}

impl fmt::Debug for TerminalStart {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TerminalStart").field("command", &self.command).finish_non_exhaustive()
    }
}
