//! Reading and writing control files, whose group may be removed at any moment.

use std::fmt::Display;
use std::io::ErrorKind;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::io::Errno;

use crate::error::{ErrorContext, Result, Unless, other};
use crate::host;

pub fn unless_gone<T>(outcome: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match outcome.map_err(Into::into) {
        Err(error)
            if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NODEV | Errno::SRCH)) =>
        {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

pub fn read(path: &Path) -> Result<Option<String>> {
    unless_gone(fs::read_to_string(path)).step(format_args!("read {}", path.display()))
}

/// Also gives nothing for a limit of `max`.
pub fn number(path: &Path) -> Result<Option<u64>> {
    Ok(read(path)?.and_then(|text| text.trim().parse().ok()))
}

pub fn set(path: &Path, value: impl Display) -> Result<()> {
    let set = unless_gone(host::try_set(path, &value));
    set.map(drop).step(format_args!("write \"{value}\" to {}", path.display()))
}

/// A kernel that does not account for swap is acceptable only on a host that has none.
pub(super) fn limit_swap(file: &Path, bytes: u64) -> Result<()> {
    let set = host::try_set(file, bytes).unless(ErrorKind::NotFound).step("limit swap")?;
    if set.is_none() && rustix::system::sysinfo().totalswap > 0 {
        return Err(other("cannot limit swap: boot with swapaccount=1, or turn swap off"));
    }
    Ok(())
}

pub(super) fn hand_over(path: &Path, guest_root: u32) -> Result<()> {
    chown(path, Some(guest_root), Some(guest_root)).step(format_args!("chown {}", path.display()))
}

/// The groups above `group` that have the control file `name`.
pub fn ancestors_with(group: &Path, name: &str) -> Vec<PathBuf> {
    group.ancestors().skip(1).filter(|group| group.join(name).exists()).map(Path::to_owned).collect()
}

/// A directory that stands in for `/proc` and a hierarchy.
#[cfg(test)]
pub fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}
