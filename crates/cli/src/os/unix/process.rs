//! Starting other programs.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// What divides the paths in a variable such as `PYTHONPATH`, and its name.
pub const PATH_LIST_SEPARATOR: (&str, &str) = (":", "colon");

pub fn command(program: impl AsRef<OsStr>) -> Command {
    Command::new(program)
}

/// Becomes the program. Returns only if that could not be started.
pub fn exec(command: &mut Command) -> io::Error {
    command.exec()
}
