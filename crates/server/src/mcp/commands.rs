//! The tools that run commands. A call waits only so long, and the command runs on after it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::pin::pin;
use std::time::Duration;

use forkyard_runtime::{CommandHandle, CommandOutput};
use forkyard_wire::{ApiError, Code, CommandId, CommandRequest, ExplainQuery, FailureCause};
use futures_util::StreamExt;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::schemars::{self, JsonSchema};
use rmcp::{tool, tool_router};
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use super::excerpt::Ends;
use super::{ToolError, ToolResult, Tools};
use crate::extract::decode;

/// Clients commonly give up on a call after 60 seconds, and Node on any answer after 300.
const DEFAULT_WAIT_SECONDS: u32 = 45;
const WAIT_SECONDS: RangeInclusive<u32> = 1..=280;
const SIGKILL: u8 = 9;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Run {
    /// The sandbox's name.
    sandbox: String,
    /// A shell script. Each starts afresh: no directory or variable carries over. It has no input.
    command: String,
    /// By default the sandbox's working directory.
    cwd: Option<String>,
    env: Option<BTreeMap<String, String>>,
    /// Run as root.
    sudo: Option<bool>,
    /// bash by default.
    shell: Option<String>,
    /// Kill the command after this long. By default it can run until the session ends.
    timeout_seconds: Option<u32>,
    /// Return after this long even if it still runs: 1 to 280, and 45 by default. Use 1 to start a server.
    wait_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Wait {
    /// The sandbox's name.
    sandbox: String,
    /// As given by run.
    #[schemars(with = "String")]
    command_id: CommandId,
    /// From 1 to 280, and 45 by default.
    wait_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Kill {
    /// The sandbox's name.
    sandbox: String,
    /// As given by run.
    #[schemars(with = "String")]
    command_id: CommandId,
}

#[tool_router(router = for_commands, vis = "pub(super)")]
impl Tools {
    /// Run a shell command in a sandbox, resuming it if it is stopped. Gives the exit code and the output,
    /// whose middle is cut if it is long.
    #[tool]
    async fn run(&self, Parameters(run): Parameters<Run>) -> ToolResult {
        let timeout = wait_timeout(run.wait_seconds)?;
        let cwd = match run.cwd {
            Some(cwd) => Some(self.expand_home(&run.sandbox, cwd).await?),
            None => None,
        };
        let request: CommandRequest = decode(json!({
            "command": run.shell.as_deref().unwrap_or("bash"),
            "args": ["-c", run.command],
            "cwd": cwd,
            "env": run.env,
            "sudo": run.sudo,
            "timeout": run.timeout_seconds.map(|seconds| u64::from(seconds) * 1000),
        }))?;
        let session =
            self.services.resumer.resume(self.project.clone(), run.sandbox.clone(), None).await?.0.session.id;
        let handle = self.services.commands.run(&self.project, &session, request.into_spec()?, None).await?;
        self.caller.trail.concerning("command", handle.id().as_ref());
        self.report(&run.sandbox, handle, timeout).await
    }

    /// Wait for a command that run left running. Gives its output from the start.
    #[tool(annotations(read_only_hint = true))]
    async fn wait_command(&self, Parameters(wait): Parameters<Wait>) -> ToolResult {
        let session = self
            .services
            .explainer
            .session_of_command(&self.project, &wait.sandbox, &wait.command_id)
            .await?;
        let handle = self.services.commands.logged(&self.project, &session, &wait.command_id).await?;
        self.report(&wait.sandbox, handle, wait_timeout(wait.wait_seconds)?).await
    }

    /// Kill a running command and its children.
    #[tool]
    async fn kill_command(&self, Parameters(Kill { sandbox, command_id }): Parameters<Kill>) -> ToolResult {
        let session =
            self.services.explainer.session_of_command(&self.project, &sandbox, &command_id).await?;

        self.services
            .commands
            .kill(&self.project, &session, &command_id, SIGKILL, &self.caller.actor)
            .await?;
        Ok(format!("Killed {command_id}."))
    }
}

impl Tools {
    async fn report(&self, sandbox: &str, handle: CommandHandle, timeout: Duration) -> ToolResult {
        let handle = self.services.commands.attend(handle, &self.caller.actor).await?;
        let (output, exit_code) = collect(&handle, timeout).await;
        let id = handle.id();
        let Some(exit_code) = exit_code else {
            return Ok(format!(
                "Command {id} is still running. Call wait_command or kill_command.\n{output}"
            ));
        };
        let summary = format!("Command {id} exited with code {exit_code}.");
        if exit_code == 0 {
            return Ok(format!("{summary}\n{output}"));
        }
        let why = self
            .services
            .explainer
            .explain(&self.project, sandbox, &ExplainQuery { command_id: Some(id) })
            .await?;
        Err(ToolError(match why.cause {
            FailureCause::Exit => format!("{summary}\n{output}"),
            _ => format!(
                "{summary} {} Call explain for the evidence.\nNext: {}\n{output}",
                why.inference, why.next_step
            ),
        }))
    }
}

fn wait_timeout(seconds: Option<u32>) -> Result<Duration, ApiError> {
    match seconds.unwrap_or(DEFAULT_WAIT_SECONDS) {
        seconds if WAIT_SECONDS.contains(&seconds) => Ok(Duration::from_secs(seconds.into())),
        _ => Err(ApiError::invalid(
            "waitSeconds",
            format_args!("it must be from {} to {}", WAIT_SECONDS.start(), WAIT_SECONDS.end()),
        )),
    }
}

/// The output so far, and the exit code if that is all of it.
async fn collect(handle: &CommandHandle, timeout: Duration) -> (String, Option<u8>) {
    let (mut stdout, mut stderr, mut note) = (Ends::default(), Ends::default(), String::new());
    let read = async {
        let mut batches = pin!(handle.output());
        while let Some(batch) = batches.next().await {
            match batch {
                Ok(batch) => batch.iter().for_each(|output| match output {
                    CommandOutput::Stdout(bytes) => stdout.push(bytes),
                    CommandOutput::Stderr(bytes) => stderr.push(bytes),
                }),
                Err(error) if error.code == Code::OutputLimitExceeded => note = format!("[{error}]\n"),
                // The session ended first, which the explanation will say.
                Err(_) => {}
            }
        }
        handle.clone().wait().await.exit_code()
    };
    let give_up = async {
        sleep(timeout).await;
        if handle.command().exit_code().is_some() {
            std::future::pending().await
        }
    };
    let exit_code = tokio::select! {
        exit_code = read => exit_code,
        () = give_up => None,
    };
    let section = |(name, text): (&str, String)| {
        (!text.is_empty()).then(|| format!("--- {name} ---\n{}\n", text.strip_suffix('\n').unwrap_or(&text)))
    };
    let sections = [("stdout", stdout.text()), ("stderr", stderr.text())].into_iter().filter_map(section);
    (sections.chain([note]).collect(), exit_code)
}
