//! `forkyard engine`, and the server's settings for engines.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Subcommand};
use forkyard_keeper::Engines;
use forkyard_protocol::engine::{Accelerator, Kernel};
use include_dir::{Dir, include_dir};
use serde_json::json;

use crate::recipe::Recipes;
use crate::report::Report;
use crate::state::word;

static RECIPES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../engines");

#[derive(Debug, Args)]
pub struct Directory {
    /// Where the engines' programs are installed
    #[arg(
        long,
        env = "FORKYARD_ENGINES_DIR",
        value_name = "DIR",
        default_value = "/usr/local/lib/forkyard/engines"
    )]
    engines_dir: PathBuf,
}

#[derive(Debug, Args)]
pub struct EngineSettings {
    #[command(flatten)]
    directory: Directory,
    /// `kvm`, or `tcg` for slow software emulation. Without it, `microvm` is refused
    #[arg(long, env = "FORKYARD_MICROVM_ACCELERATOR", value_name = "NAME", value_parser = word::<Accelerator>)]
    microvm_accelerator: Option<Accelerator>,
}

impl EngineSettings {
    pub fn engines(&self) -> anyhow::Result<Engines> {
        let directory =
            std::path::absolute(&self.directory.engines_dir).context("could not use --engines-dir")?;
        Ok(Engines { directory, accelerator: self.microvm_accelerator })
    }
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Fetch an engine's programs from Debian 13, or bring them up to date (as root, on the server)
    Install {
        /// gvisor or microvm
        #[arg(value_parser = word::<Kernel>)]
        name: Kernel,
        #[command(flatten)]
        directory: Directory,
    },
}

impl Command {
    pub fn run(self, report: Report) -> anyhow::Result<()> {
        let Self::Install { name, directory: Directory { engines_dir } } = self;
        Recipes::write_out(&RECIPES)?.build(&[name.to_string().as_ref(), engines_dir.as_ref()])?;
        let path = engines_dir.join(name.to_string());
        report.result(
            &json!({ "engine": name, "path": path }),
            format_args!("Installed {name} in {}.", path.display()),
        )
    }
}
