//! Commands that are to be run, and the ways in which one can end.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    /// It exited by itself.
    Exit,
    /// A signal killed it.
    Signal,
    /// Its own timeout passed.
    CommandTimeout,
    /// The session's timeout passed.
    SessionTimeout,
    /// The session was stopped.
    SessionStopped,
    /// The kernel killed it, or a child whose death it passed on, at the memory limit.
    Memory,
    /// The sandbox died or broke its agent, so the real end is unknown.
    Lost,
}

#[derive(Clone)]
pub struct CommandSpec {
    /// Looked up on `PATH`.
    pub program: String,
    pub args: Vec<String>,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    pub sudo: bool,
    pub timeout: Option<u64>,
    pub has_stdin: bool,
    /// Its caller waits for its end.
    pub is_awaited: bool,
}

/// Bytes for a command's standard input.
#[derive(Clone, Debug)]
pub struct StdinChunk {
    pub data: Vec<u8>,
    /// Where `data` stands in the whole input.
    pub offset: Option<u64>,
    pub close: bool,
}

// Arguments and environment values must reach no log.
impl fmt::Debug for CommandSpec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CommandSpec").field("program", &self.program).finish_non_exhaustive()
    }
}
