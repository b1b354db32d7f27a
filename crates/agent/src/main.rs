//! PID 1 of every sandbox.
//!
//! One executable plays three parts. The keeper starts it as the [agent](server) or as one of the
//! [tools], and the agent starts it again as the [worker](files::worker) for each file call.

mod archive;
mod boot;
mod command;
mod files;
mod message;
mod process;
mod refusal;
mod root;
mod server;
mod tools;
mod tunnel;
mod users;

use std::process::ExitCode;
use std::{env, io};

use forkyard_protocol::agent::{INVOCATION_VARIABLE, Invocation};
use rustix::fs::Mode;
use rustix::process::DumpableBehavior;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("forkyard-agent: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> io::Result<()> {
    // This hides our memory, environment and descriptors from the guest, its root included.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // The kernel spares PID 1 every signal from its guest that it has no handler for. Rust's runtime
    // has installed two, which a forged stack overflow could make abort.
    forkyard_linux::signal::reset_all()?;
    rustix::process::umask(Mode::WGRP | Mode::WOTH);

    if env::args_os().nth(1).is_some_and(|argument| argument == files::worker::ARGUMENT) {
        return files::worker::run();
    }
    let invocation = env::var(INVOCATION_VARIABLE).map_err(|_| {
        io::Error::other("this program runs only inside a sandbox, started by `forkyard serve`")
    })?;
    match serde_json::from_str(&invocation)? {
        Invocation::Serve { cgroups } => server::run(cgroups),
        Invocation::Unpack => tools::unpack(),

        Invocation::Browse => tools::browse(),
        Invocation::Compare { same_image } => tools::compare(same_image),
    }
}
