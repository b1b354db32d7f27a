//! The commands that run or look after a server on this host. On other systems than Linux, `unsupported.rs`
//! takes this module's place.

mod cluster_settings;
mod data_dir;
mod doctor;
mod durations;
mod egress_settings;
mod engine;
mod ingress;
mod offline;
mod oidc;
mod serve;
mod settings;
mod start;
mod traces;
mod wiring;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use forkyard_cli::Reporter;

use self::engine::EngineSettings;
pub use self::engine::InstallArgs;
use self::settings::Settings;
pub use self::settings::apply_settings_file;

#[derive(Debug, Args)]
pub struct ServeArgs {
    #[command(flatten)]
    settings: Settings,
}

impl ServeArgs {
    pub fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        serve::serve(&self.settings, reporter)
    }
}

#[derive(Debug, Args)]
pub struct DownArgs {
    /// Halt the sandboxes without reading the records, or reaching a cluster. Their disks stay as they are
    #[arg(long)]
    abandon: bool,
    #[command(flatten)]
    settings: Settings,
}

impl DownArgs {
    pub fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        let down = if self.abandon { offline::abandon } else { offline::down };
        down(&self.settings, reporter)
    }
}

#[derive(Debug, Args)]
pub struct RepairArgs {
    /// Delete those volumes instead
    #[arg(long)]
    delete_unknown: bool,
    #[command(flatten)]
    settings: Settings,
}

impl RepairArgs {
    pub fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        offline::repair(&self.settings, self.delete_unknown, reporter)
    }
}

#[derive(Debug, Args)]
pub struct MoveToClusterArgs {
    #[command(flatten)]
    settings: Settings,
}

impl MoveToClusterArgs {
    pub fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        offline::move_to_cluster(&self.settings, reporter)
    }
}

#[derive(Debug, Args)]
pub struct RecoverKeyArgs {
    #[command(flatten)]
    settings: Settings,
}

impl RecoverKeyArgs {
    pub fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        offline::recover_key(&self.settings, reporter)
    }
}

#[derive(Debug, Args)]
pub struct DoctorArgs {
    /// Check the disk that this directory is on
    #[arg(long, env = "FORKYARD_DATA_DIR", value_name = "DIR", default_value = settings::DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    #[command(flatten)]
    engines: EngineSettings,
}

impl DoctorArgs {
    pub fn run(self, reporter: Reporter) -> anyhow::Result<ExitCode> {
        doctor::run(&self.data_dir, &self.engines.engines()?, reporter)
    }
}
