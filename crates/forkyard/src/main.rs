//! The `forkyard` command: the server, and the command line that talks to one.

mod activity;
mod client;
mod cluster_settings;
mod completions;
mod data_dir;
mod doctor;
mod egress_settings;
mod engine;
mod explain;
mod image;
mod ingress;
mod input;
mod inspect;
mod mcp;
mod network;
mod nodes;
mod offline;
mod oidc;
mod pool;
mod ports;
mod recipe;
mod record;
mod report;
mod sandbox;
mod secret;
mod serve;
mod settings;
mod start;
mod state;
mod traces;
mod wrap;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::report::Report;
use crate::settings::Settings;

/// Vercel Sandbox on your own machines.
#[derive(Debug, Parser)]
#[command(version, max_term_width = 110)]
struct Cli {
    /// Print results and errors as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[command(flatten)]
    Sandbox(Box<sandbox::Command>),
    /// Run the server (as root). A signal ends it and leaves the sandboxes running
    Serve(Settings),
    /// End the server, stop its sandboxes and release all that it holds on the host (as root)
    Down {
        /// Halt the sandboxes without reading the records, or reaching a cluster. Their disks stay as they are
        #[arg(long)]
        abandon: bool,
        #[command(flatten)]
        settings: Settings,
    },
    /// Make a data directory usable although a part is missing, corrupt or from another time (as root, while no
    /// server runs). Volumes that the records do not name are set aside
    Repair {
        /// Delete those volumes instead
        #[arg(long)]
        delete_unknown: bool,
        #[command(flatten)]
        settings: Settings,
    },
    /// End a single server, stop its sandboxes, and copy all its data into a new cluster (as root)
    MoveToCluster(Settings),
    /// List a cluster's nodes
    Nodes,
    /// Print a new key for the operator, if the last is lost (as root, while no server runs)
    RecoverKey(Settings),
    /// Check that this host can run sandboxes (as root)
    Doctor {
        /// Check the disk that this directory is on
        #[arg(long, env = "FORKYARD_DATA_DIR", value_name = "DIR", default_value = settings::DEFAULT_DATA_DIR)]
        data_dir: PathBuf,
        #[command(flatten)]
        engines: engine::EngineSettings,
    },
    /// Set up the engines that give each sandbox a kernel of its own, and test any engine
    #[command(subcommand)]
    Engine(engine::Command),
    /// Pull, build, import and list images, on the server at FORKYARD_URL with the key in FORKYARD_TOKEN
    #[command(subcommand)]
    Image(image::Command),
    /// Show how much disk space the server takes, and give some back
    #[command(subcommand)]
    Pool(pool::Command),
    /// List a sandbox's ports with their previews, wait for one, or make a link to a private one
    Ports(ports::Command),
    /// Set network policies and the project's ceiling, and see what a sandbox tried to reach
    #[command(subcommand)]
    Network(network::Command),
    /// Keep credentials that sandboxes can use and never read
    #[command(subcommand)]
    Secret(secret::Command),
    /// Say why a command or a sandbox failed
    Explain(explain::Command),
    /// Serve the Model Context Protocol on standard input and output, for an agent's host to start
    Mcp,
    #[command(flatten)]
    Activity(activity::Command),
    #[command(flatten)]
    Inspect(inspect::Command),
    #[command(flatten)]
    State(state::Command),
    #[command(flatten)]
    Record(record::Command),
    /// Run a Node or Python program with its Vercel SDK pointed at FORKYARD_URL, with the key in FORKYARD_TOKEN
    Wrap(wrap::Command),
    /// Print a script that completes these commands in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let report = Report { json: cli.json };
    run(cli.command, report).unwrap_or_else(|error| {
        report.failure(&error);
        ExitCode::FAILURE
    })
}

fn run(command: Command, report: Report) -> anyhow::Result<ExitCode> {
    match command {
        Command::Sandbox(command) => return command.run(report),
        Command::Serve(settings) => serve::serve(&settings.with_file()?, report)?,
        Command::Down { abandon: false, settings } => offline::down(&settings.with_file()?, report)?,
        Command::Down { abandon: true, settings } => offline::abandon(&settings.with_file()?, report)?,
        Command::Repair { delete_unknown, settings } => {
            offline::repair(&settings.with_file()?, delete_unknown, report)?
        }
        Command::MoveToCluster(settings) => offline::move_to_cluster(&settings.with_file()?, report)?,
        Command::Nodes => nodes::list(report)?,
        Command::RecoverKey(settings) => offline::recover_key(&settings.with_file()?, report)?,
        Command::Doctor { data_dir, engines } => return doctor::run(&data_dir, &engines.engines()?, report),
        Command::Engine(command) => return command.run(report),
        Command::Image(command) => command.run(report)?,
        Command::Pool(command) => command.run(report)?,
        Command::Ports(command) => command.run(report)?,
        Command::Network(command) => command.run(report)?,
        Command::Secret(command) => command.run(report)?,
        Command::Explain(command) => command.run(report)?,
        Command::Mcp => mcp::relay()?,
        Command::Activity(command) => command.run(report)?,
        Command::Inspect(command) => command.run(report)?,
        Command::State(command) => command.run(report)?,
        Command::Record(command) => command.run(report)?,
        Command::Wrap(command) => return command.run(report),
        Command::Completions { shell } => completions::print(shell, Cli::command(), report)?,
    }
    Ok(ExitCode::SUCCESS)
}
