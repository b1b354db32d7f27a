//! The everyday commands: making sandboxes, running programs in them, and copying files.

mod copy;
mod dotenv;
mod environment;
mod exec;
mod home;
mod logs;
mod manage;
mod run;
mod service;
mod shell;
mod spec;
mod terminal;

use std::process::ExitCode;

use clap::Subcommand;
use forkyard_wire::Code;

use crate::client::{Client, code_of};
use crate::reporter::Reporter;

/// The status of `run`, `exec` and `shell` when they fail themselves, which few programs exit with.
const OWN_FAILURE: u8 = 125;
/// As from a shell.
const PROGRAM_NOT_FOUND: u8 = 127;

#[derive(Debug, Subcommand)]
pub enum SandboxCommand {
    /// Run a command in a new sandbox, and then remove that
    Run(run::RunArgs),
    /// Start a sandbox, and print its name
    Create(manage::CreateArgs),
    /// Run a command in a sandbox, resuming it if it has stopped
    Exec(exec::ExecArgs),
    /// Open a terminal in a sandbox, resuming it if it has stopped
    Shell(shell::ShellArgs),
    /// Copy files and folders into or out of a sandbox
    Cp(copy::CpArgs),
    /// List the sandboxes, newest first
    #[command(visible_alias = "list")]
    Ls(manage::ListArgs),
    /// Print the output of a command that ran, or is running, in a sandbox
    Logs(logs::LogsArgs),
    /// Keep programs running in a sandbox, through crashes, resumes and forks
    #[command(subcommand)]
    Service(service::ServiceCommand),
    /// Freeze sandboxes with their processes, until they are next used
    Pause(manage::PauseArgs),
    /// Wake paused sandboxes, and start stopped ones
    Resume(manage::ResumeArgs),
    /// Stop sandboxes. A persistent one keeps its files, and resumes when it is next used
    Stop(manage::StopArgs),
    /// Delete sandboxes, running or not
    #[command(visible_alias = "delete")]
    Rm(manage::RemoveArgs),
}

impl SandboxCommand {
    pub fn run(self, reporter: Reporter) -> anyhow::Result<ExitCode> {
        let passes_status_on = matches!(self, Self::Run(_) | Self::Exec(_) | Self::Shell(_));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(self.perform(reporter));
        // A read of stdin cannot be cancelled, and dropping the runtime would wait for it.
        runtime.shutdown_background();
        match outcome {
            Err(error) if passes_status_on => {
                reporter.failure(&error);
                let missing = code_of(&error) == Some(Code::ExecutableNotFound);
                Ok(if missing { PROGRAM_NOT_FOUND } else { OWN_FAILURE }.into())
            }
            outcome => outcome.map(ExitCode::from),
        }
    }

    /// Gives the status to exit with.
    async fn perform(self, reporter: Reporter) -> anyhow::Result<u8> {
        let client = &Client::from_environment()?;
        match self {
            Self::Run(command) => command.run(client, reporter).await,
            Self::Create(command) => command.run(client, reporter).await.map(|()| 0),
            Self::Exec(command) => command.run(client, reporter).await,
            Self::Shell(command) => command.run(client, reporter).await,
            Self::Cp(command) => command.run(client, reporter).await.map(|()| 0),
            Self::Ls(command) => command.run(client, reporter).await.map(|()| 0),
            Self::Logs(command) => command.run(client, reporter).await.map(|()| 0),
            Self::Service(command) => command.run(client, reporter).await.map(|()| 0),
            Self::Pause(command) => Ok(command.run(client, reporter).await),
            Self::Resume(command) => Ok(command.run(client, reporter).await),
            Self::Stop(command) => Ok(command.run(client, reporter).await),
            Self::Rm(command) => Ok(command.run(client, reporter).await),
        }
    }
}
