//! Starting other programs.

use std::ffi::OsStr;
use std::io;
use std::process::{self, Command, ExitStatus};

use tokio::signal::windows::{ctrl_break, ctrl_c};

/// What divides the paths in a variable such as `PYTHONPATH`, and its name.
pub const PATH_LIST_SEPARATOR: (&str, &str) = (";", "semicolon");

/// Tries each extension in `PATHEXT`. By itself [`Command`] tries only `.exe`, and so misses `npm.cmd`.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    which::which(&program).map_or_else(|_| Command::new(&program), Command::new)
}

/// Windows cannot replace a process, so this waits for the program and exits with its status. Returns only if
/// that could not be started.
pub fn exec(command: &mut Command) -> io::Error {
    match run_uninterrupted(command) {
        Ok(status) => process::exit(status.code().expect("every process on Windows has an exit code")),
        Err(error) => error,
    }
}

/// The console sends Ctrl-C to the program too, which decides whether to end.
#[tokio::main(flavor = "current_thread")]
async fn run_uninterrupted(command: &mut Command) -> io::Result<ExitStatus> {
    let _caught = (ctrl_c()?, ctrl_break()?);
    command.status()
}
