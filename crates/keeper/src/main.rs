//! The keeper's executable, which `forkyard` carries and [starts](forkyard_keeper::spawn).

use std::process::ExitCode;

fn main() -> ExitCode {
    forkyard_keeper::run()
}
