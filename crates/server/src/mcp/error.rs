//! Failures as a model is told of them: what went wrong, and what to do next with the tools that it has.

use forkyard_wire::{ApiError, Code};
use rmcp::model::{ContentBlock, IntoContents};

use crate::error::Failure;

pub struct ToolError(pub String);

impl From<ApiError> for ToolError {
    fn from(ApiError { code, message, .. }: ApiError) -> Self {
        Self(format!("{message}\nNext: {}", next_step(code)))
    }
}

impl From<forkyard_common::Error> for ToolError {
    fn from(error: forkyard_common::Error) -> Self {
        Failure::from(error).0.into()
    }
}

impl IntoContents for ToolError {
    fn into_contents(self) -> Vec<ContentBlock> {
        self.0.into_contents()
    }
}

fn next_step(code: Code) -> &'static str {
    match code {
        Code::NotFound => "Check the name with list_sandboxes, or the path with list_files.",
        Code::FileError => {
            "Check the path and its owner with list_files. For root's files, use run with sudo."
        }
        Code::Forbidden => "Ask the user for a key that allows this. Repeating the call will not help.",
        Code::Held => "It is kept as evidence. Call fork, and work in the copy.",
        Code::NoSnapshot | Code::SnapshotNotFound => {
            "Its files are gone. Call delete_sandbox, then create_sandbox."
        }
        Code::NoCapacity | Code::QuotaExceeded => {
            "Stop or delete a sandbox that you no longer need, and try once more."
        }
        Code::SandboxLimitReached => "End a command with kill_command, or call stop_sandbox to end them all.",
        Code::SandboxStopped | Code::SandboxStopping | Code::SandboxSnapshotting => {
            "Try once more. Both run and write_file resume a stopped sandbox."
        }
        Code::SandboxUnresponsive => {
            "Call explain. The call may have had its effect, so check before repeating it."
        }
        Code::CommandNotFoundOrExited => "Call wait_command to see how it ended.",
        Code::ExecutableNotFound => "Set `shell` to one that the image has, such as sh.",
        Code::InternalError | Code::Unavailable => {
            "Try once more, and then tell the user that the server has a fault."
        }
        _ => "Correct what the message names, and call again.",
    }
}
