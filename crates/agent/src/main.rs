//! PID 1 of every sandbox.
//!
//! One executable plays five parts. The keeper starts it as the [agent](server), as an engine's [monitor] or as
//! one of the [tools], and the agent starts it again as the [worker](files::worker) for each file call.
//! In a virtual machine the kernel starts it as the [init](vm).

mod archive;
mod boot;
mod census;
mod command;
mod files;
mod line;
mod message;
mod monitor;
mod process;
mod refusal;
mod root;
mod server;
mod tools;
mod tunnel;
mod users;
mod vm;

use std::process::ExitCode;
use std::{env, io};

use forkyard_linux::spawn::inherit;
use forkyard_protocol::agent::{Cgroups, INVOCATION_VARIABLE, Invocation, LISTENER_DESCRIPTOR};
use rustix::fs::Mode;
use rustix::process::DumpableBehavior;
use tokio::net::UnixListener;
use tokio::runtime::{Builder, LocalOptions};

use crate::line::Line;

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
        Invocation::Serve { cgroups } => on_one_thread(async { server::listen(listener()?, cgroups).await }),
        Invocation::ServeLine { cgroups } => serve_line(cgroups, rustix::fs::sync),
        Invocation::Monitor(machine) => on_one_thread(async { monitor::run(machine, listener()?).await }),
        Invocation::Init(init) => match vm::init(init)? {},
        Invocation::ServeVm { open_files } => {
            vm::inodes::keep_well_below(open_files)?;
            serve_line(process::VM_CGROUPS, vm::flush)
        }
        Invocation::Unpack => tools::unpack(),
        Invocation::Replay => tools::replay(),
        Invocation::Browse => tools::browse(),
        Invocation::Compare(layering) => tools::compare(layering),
    }
}

fn serve_line(cgroups: Cgroups, flush: fn()) -> io::Result<()> {
    on_one_thread(async { server::attend(Line::new(inherit(LISTENER_DESCRIPTOR)?)?, cgroups, flush).await })
}

fn on_one_thread(work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?.block_on(work)
}

fn listener() -> io::Result<UnixListener> {
    let listener = std::os::unix::net::UnixListener::from(inherit(LISTENER_DESCRIPTOR)?);
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}
