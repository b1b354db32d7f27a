//! `forkyard engine install`, and the server's settings for engines.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use forkyard_cli::parse::word;
use forkyard_cli::{Recipes, Reporter};
use forkyard_keeper::Engines;
use forkyard_protocol::engine::{Accelerator, Kernel, SavedKit};
use include_dir::{Dir, include_dir};
use serde_json::json;

static RECIPES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../engines");

#[derive(Debug, Args)]
pub struct EnginesDirectory {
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
    directory: EnginesDirectory,
    /// `kvm`, or `tcg` for slow software emulation. Without it, `microvm` is refused
    #[arg(long, env = "FORKYARD_MICROVM_ACCELERATOR", value_name = "NAME", value_parser = word::<Accelerator>)]
    microvm_accelerator: Option<Accelerator>,
    /// For memory that was saved under another gVisor than is installed: `run` the copy that was saved with it, or `refuse`
    #[arg(long, env = "FORKYARD_SAVED_GVISOR", value_name = "WHAT", default_value = "run", value_parser = word::<SavedKit>)]
    saved_gvisor: SavedKit,
}

impl EngineSettings {
    pub fn engines(&self) -> anyhow::Result<Engines> {
        let directory =
            std::path::absolute(&self.directory.engines_dir).context("could not use --engines-dir")?;
        Ok(Engines { directory, accelerator: self.microvm_accelerator, saved_kit: self.saved_gvisor })
    }
}

#[derive(Debug, Args)]
pub struct InstallArgs {
    /// gvisor or microvm
    #[arg(value_parser = word::<Kernel>)]
    name: Kernel,
    /// Take gVisor from a release's gvisor.tar.bz2, or an older one's runsc. It must match FILE.sha512, if that exists
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Take Debian 13's gVisor, which is of July 2024
    #[arg(long, conflicts_with = "from")]
    debian: bool,
    #[command(flatten)]
    directory: EnginesDirectory,
}

impl InstallArgs {
    pub fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        let Self { name, from, debian, directory: EnginesDirectory { engines_dir } } = self;
        let options: &[&OsStr] = match &from {
            Some(file) => &["--from".as_ref(), file.as_ref()],
            None if debian => &["--debian".as_ref()],
            None => &[],
        };
        ensure!(
            name == Kernel::Gvisor || options.is_empty(),
            "--from and --debian are only for gvisor; {name} always comes from Debian 13"
        );
        let recipe = name.to_string();
        Recipes::write_out(&RECIPES)?.build(&[&[recipe.as_ref(), engines_dir.as_ref()], options].concat())?;
        let path = engines_dir.join(recipe);
        reporter.result(
            &json!({ "engine": name, "path": path }),
            format_args!("Installed {name} in {}. `forkyard engine test {name}` tries it.", path.display()),
        )
    }
}
