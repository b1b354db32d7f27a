//! PID 1 of every sandbox.
//!
//! One executable plays several parts. The keeper starts it as the [agent](server), as an engine's [monitor] or as
//! one of the [tools], and the agent starts it again as the [worker](files::worker) for each file call.
//! In a virtual machine the kernel starts it as the [init](vm). Under an older gVisor it also [starts setuid
//! programs](gvisor::setuid).

mod archive;
mod boot;
mod census;
mod command;
mod container;
mod engine;
mod figures;
mod files;
mod gvisor;
mod line;
mod message;
mod monitor;
mod process;
mod procfs;
mod refusal;
mod root;
mod server;
mod supervisor;
mod tools;
mod tunnel;
mod users;
mod vm;

use std::process::ExitCode;
use std::{env, io};

use forkyard_protocol::agent::{INVOCATION_VARIABLE, Invocation};
use rustix::fs::Mode;
use rustix::process::DumpableBehavior;
use tokio::runtime::{Builder, LocalOptions};

use crate::gvisor::setuid::{launcher, stand_in};

fn main() -> ExitCode {
    // A stand-in passes on all that it inherited, so it comes before anything is reset.
    match stand_in::program().map_or_else(|| run().map(|()| ExitCode::SUCCESS), |path| stand_in::run(&path)) {
        Ok(code) => code,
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

    match env::args_os().nth(1) {
        Some(argument) if argument == files::worker::ARGUMENT => return files::worker::run(),
        Some(argument) if argument == launcher::ARGUMENT => return launcher::run(),
        _ => {}
    }
    let invocation = env::var(INVOCATION_VARIABLE).map_err(|_| {
        io::Error::other("this program runs only inside a sandbox, started by `forkyard serve`")
    })?;
    match serde_json::from_str(&invocation)? {
        Invocation::Serve { cgroups, sensors } => on_one_thread(container::serve(cgroups, &sensors)),
        Invocation::ServeGvisor { memory_bytes, setuid } => {
            on_one_thread(gvisor::serve(memory_bytes, setuid))
        }
        Invocation::ServeVm { open_files } => on_one_thread(vm::serve(open_files)),
        Invocation::Monitor { machine, sensors, drives } => {
            on_one_thread(monitor::run(machine, &sensors, &drives))
        }
        Invocation::Init(init) => match vm::init(init)? {},
        Invocation::Unpack => tools::unpack(),
        Invocation::Replay => tools::replay(),
        Invocation::SendMemory => tools::send_memory(),
        Invocation::ReceiveMemory => tools::receive_memory(),
        Invocation::Browse => tools::browse(),
        Invocation::Compare(layering) => tools::compare(layering),
    }
}

fn on_one_thread<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?.block_on(work)
}
