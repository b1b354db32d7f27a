//! The `forkyard` command: the server, and the command line that talks to one.

mod completions;
#[cfg_attr(not(target_os = "linux"), path = "host/unsupported.rs")]
mod host;

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use forkyard_cli::{EngineTestArgs, ManagementCommand, Reporter, SandboxCommand};

/// Vercel Sandbox on your own machines.
#[derive(Debug, Parser)]
#[command(version, max_term_width = 110)]
struct Cli {
    /// Print results and errors as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: RootCommand,
}

#[derive(Debug, Subcommand)]
enum RootCommand {
    #[command(flatten)]
    Sandbox(Box<SandboxCommand>),
    /// Run the server (as root). A signal ends it and leaves the sandboxes running
    Serve(host::ServeArgs),
    /// End the server, stop its sandboxes and release all that it holds on the host (as root)
    Down(host::DownArgs),
    /// Make a data directory usable although a part is missing, corrupt or from another time (as root, while no
    /// server runs). Volumes that the records do not name are set aside
    Repair(host::RepairArgs),
    /// End a single server, stop its sandboxes, and copy all its data into a new cluster (as root)
    MoveToCluster(host::MoveToClusterArgs),
    /// List a cluster's nodes
    Nodes,
    /// Print a new key for the operator, if the last is lost (as root, while no server runs)
    RecoverKey(host::RecoverKeyArgs),
    /// Check that this host can run sandboxes (as root)
    Doctor(host::DoctorArgs),
    /// Set up the engines that give each sandbox a kernel of its own, and test any engine
    #[command(subcommand)]
    Engine(EngineCommand),
    #[command(flatten)]
    Management(ManagementCommand),
    /// Print a script that completes these commands in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, Subcommand)]
enum EngineCommand {
    /// Fetch an engine's programs, or bring them up to date (as root, on the server)
    ///
    /// gvisor is its makers' current release, from them or from FORKYARD_GVISOR_MIRROR. microvm is from Debian 13.
    Install(host::InstallArgs),
    /// Start a sandbox under an engine, check that it works, and print its start time
    Test(EngineTestArgs),
}

fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let reporter = Reporter { json: matches.get_flag("json") };
    run(matches, reporter).unwrap_or_else(|error| {
        reporter.failure(&error);
        ExitCode::FAILURE
    })
}

fn run(matches: ArgMatches, reporter: Reporter) -> anyhow::Result<ExitCode> {
    let matches = host::apply_settings_file(Cli::command, matches)?;
    match Cli::from_arg_matches(&matches)?.command {
        RootCommand::Sandbox(command) => return command.run(reporter),
        RootCommand::Serve(command) => command.run(reporter)?,
        RootCommand::Down(command) => command.run(reporter)?,
        RootCommand::Repair(command) => command.run(reporter)?,
        RootCommand::MoveToCluster(command) => command.run(reporter)?,
        RootCommand::Nodes => forkyard_cli::list_nodes(reporter)?,
        RootCommand::RecoverKey(command) => command.run(reporter)?,
        RootCommand::Doctor(command) => return command.run(reporter),
        RootCommand::Engine(EngineCommand::Install(command)) => command.run(reporter)?,
        RootCommand::Engine(EngineCommand::Test(command)) => return command.run(reporter),
        RootCommand::Management(command) => return command.run(reporter),
        RootCommand::Completions { shell } => completions::print(shell, Cli::command(), reporter)?,
    }
    Ok(ExitCode::SUCCESS)
}
