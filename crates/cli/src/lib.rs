//! The commands of `forkyard` that only talk to a server over HTTP. They build for Linux, macOS and Windows.

mod activity;
mod client;
mod engine_test;
mod explain;
mod handle;
mod image;
mod input;
mod inspect;
mod mcp;
mod network;
mod nodes;
mod os;
mod output;
pub mod parse;
mod pool;
mod ports;
mod recipe;
mod record;
mod reporter;
mod sandbox;
mod secret;
mod signals;
mod state;
mod table;
mod target;
mod unix_path;
mod wrap;

use std::process::ExitCode;

use clap::Subcommand;

pub use self::engine_test::EngineTestArgs;
pub use self::nodes::list as list_nodes;
pub use self::recipe::Recipes;
pub use self::reporter::{Reporter, notice};
pub use self::sandbox::SandboxCommand;

// The help lists these last, after the everyday commands and the server's.
#[derive(Debug, Subcommand)]
pub enum ManagementCommand {
    /// Pull, build, import and list images, on the server at FORKYARD_URL with the key in FORKYARD_TOKEN
    #[command(subcommand)]
    Image(image::ImageCommand),
    /// Show how much disk space the server takes, and give some back
    #[command(subcommand)]
    Pool(pool::PoolCommand),
    /// List a sandbox's ports with their previews, wait for one, or make a link to a private one
    Ports(ports::PortsArgs),
    /// Set network policies and the project's ceiling, and see what a sandbox tried to reach
    #[command(subcommand)]
    Network(network::NetworkCommand),
    /// Keep credentials that sandboxes can use and never read
    #[command(subcommand)]
    Secret(secret::SecretCommand),
    /// Say why a command or a sandbox failed
    Explain(explain::ExplainArgs),
    /// Serve the Model Context Protocol on standard input and output, for an agent's host to start
    Mcp,
    #[command(flatten)]
    Activity(activity::ActivityCommand),
    #[command(flatten)]
    Inspect(inspect::InspectCommand),
    #[command(flatten)]
    State(state::StateCommand),
    #[command(flatten)]
    Record(record::RecordCommand),
    /// Run a Node or Python program with its Vercel SDK pointed at FORKYARD_URL, with the key in FORKYARD_TOKEN
    Wrap(wrap::WrapArgs),
}

impl ManagementCommand {
    pub fn run(self, reporter: Reporter) -> anyhow::Result<ExitCode> {
        match self {
            Self::Image(command) => command.run(reporter)?,
            Self::Pool(command) => command.run(reporter)?,
            Self::Ports(command) => command.run(reporter)?,
            Self::Network(command) => command.run(reporter)?,
            Self::Secret(command) => command.run(reporter)?,
            Self::Explain(command) => command.run(reporter)?,
            Self::Mcp => mcp::relay()?,
            Self::Activity(command) => command.run(reporter)?,
            Self::Inspect(command) => command.run(reporter)?,
            Self::State(command) => command.run(reporter)?,
            Self::Record(command) => command.run(reporter)?,
            Self::Wrap(command) => return command.run(reporter),
        }
        Ok(ExitCode::SUCCESS)
    }
}
