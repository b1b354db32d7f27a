//! What stands for the server's commands on macOS and Windows. Each takes any arguments, and refuses.

use std::ffi::OsString;

use clap::{ArgMatches, Args};
use forkyard_cli::Reporter;

const REFUSAL: &str = "this command needs Linux; run it on the server. The others reach one at FORKYARD_URL";

pub type ServeArgs = NeedsLinux;
pub type DownArgs = NeedsLinux;
pub type RepairArgs = NeedsLinux;
pub type MoveToClusterArgs = NeedsLinux;
pub type RecoverKeyArgs = NeedsLinux;
pub type DoctorArgs = NeedsLinux;
pub type InstallArgs = NeedsLinux;

#[derive(Debug, Args)]
#[command(after_help = "This command needs Linux.")]
pub struct NeedsLinux {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    ignored: Vec<OsString>,
}

impl NeedsLinux {
    pub fn run<T>(self, _: Reporter) -> anyhow::Result<T> {
        anyhow::bail!(REFUSAL)
    }
}

/// Only a server has settings.
pub fn apply_settings_file(_: fn() -> clap::Command, matches: ArgMatches) -> anyhow::Result<ArgMatches> {
    Ok(matches)
}
