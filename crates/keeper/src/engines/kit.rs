//! Checking that only root can change a kit. Anyone else who could would run programs in every jail.

use std::fs::{self, File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{ErrorContext, Result, other};

/// A kit that has passed. It is reached by descriptor, so it does not matter who can rename what is above it.
pub struct CheckedKit(File);

impl CheckedKit {
    /// Checks the directory that holds the kit, and everything in the kit.
    pub fn open(root: &Path) -> Result<Self> {
        if let Some(directory) = root.parent() {
            check(
                &fs::metadata(directory).step(format_args!("examine {}", directory.display()))?,
                directory,
            )?;
        }
        let kit = Self(File::open(root).step(format_args!("open {}", root.display()))?);
        check_tree(&kit.path(), root)?;
        Ok(kit)
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}/", self.0.as_raw_fd()).into()
    }
}

fn check_tree(path: &Path, shown: &Path) -> Result<()> {
    let step = format_args!("examine {}", shown.display());
    let metadata = fs::symlink_metadata(path).step(step)?;
    // A link cannot be changed, and is followed only inside the jail.
    if !metadata.is_symlink() {
        check(&metadata, shown)?;
    }
    if metadata.is_dir() {
        for entry in fs::read_dir(path).step(step)? {
            let entry = entry.step(step)?;
            check_tree(&entry.path(), &shown.join(entry.file_name()))?;
        }
    }
    Ok(())
}

fn check(metadata: &Metadata, path: &Path) -> Result<()> {
    if metadata.uid() == 0 && metadata.mode() & 0o022 == 0 {
        return Ok(());
    }
    Err(other(format_args!(
        "others than root can change {}; make `--engines-dir` root's alone, and install the engine again",
        path.display()
    )))
}
