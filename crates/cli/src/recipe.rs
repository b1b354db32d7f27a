//! Running the scripts that this program carries, which build images and engines' kits.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use include_dir::Dir;
use tempfile::TempDir;

/// A build needs a few gigabytes, and `/tmp` is often memory.
const PARENT: &str = "/var/tmp";

/// A directory of recipes, which is removed with whatever was built in it.
#[derive(Debug)]
pub struct Recipes(TempDir);

impl Recipes {
    pub fn write_out(carried: &Dir<'_>) -> anyhow::Result<Self> {
        let directory = tempfile::Builder::new().prefix("forkyard-").tempdir_in(PARENT)?;
        carried.extract(directory.path()).context("could not write the recipe out")?;
        Ok(Self(directory))
    }

    pub fn directory(&self) -> &Path {
        self.0.path()
    }

    pub fn build(&self, arguments: &[&OsStr]) -> anyhow::Result<()> {
        let mut command = Command::new("bash");
        command.arg(self.directory().join("build")).args(arguments);
        let status = command.env_remove("FORKYARD_TOKEN").stdout(io::stderr()).status();
        ensure!(
            status.context("could not run the recipe")?.success(),
            "the build failed; its own message is above"
        );
        Ok(())
    }
}
