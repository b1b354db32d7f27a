//! The commands that keep and fork state, and the project's settings.

mod checkpoint;
mod drive;
mod key;
mod project;
mod snapshot;
mod team;
mod template;

use clap::Subcommand;

use crate::client::Client;
use crate::reporter::Reporter;

#[derive(Debug, Subcommand)]
pub enum StateCommand {
    #[command(flatten)]
    Checkpoint(checkpoint::CheckpointCommand),
    /// Take, list, show and delete snapshots
    #[command(subcommand)]
    Snapshot(snapshot::SnapshotCommand),
    /// Build, name, list and delete templates: snapshots with a name
    #[command(subcommand)]
    Template(template::TemplateCommand),
    /// Create, list, fork and delete drives: storage that outlasts sandboxes
    #[command(subcommand)]
    Drive(drive::DriveCommand),
    /// Make and list teams
    #[command(subcommand)]
    Team(team::TeamCommand),
    /// Make and list projects, and show and change their settings and quotas
    #[command(subcommand)]
    Project(project::ProjectCommand),
    /// Make, list and revoke keys
    #[command(subcommand)]
    Key(key::KeyCommand),
}

impl StateCommand {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        let client = Client::from_environment()?;
        match self {
            Self::Checkpoint(command) => command.run(&client, reporter).await,
            Self::Snapshot(command) => command.run(&client, reporter).await,
            Self::Template(command) => command.run(&client, reporter).await,
            Self::Drive(command) => command.run(&client, reporter).await,
            Self::Team(command) => command.run(&client, reporter).await,
            Self::Project(command) => command.run(&client, reporter).await,
            Self::Key(command) => command.run(&client, reporter).await,
        }
    }
}
