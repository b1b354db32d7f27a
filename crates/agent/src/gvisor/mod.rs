//! What Linux does for a sandbox and gVisor leaves undone.

pub mod keyboard;
mod memory;
pub mod setuid;

use std::rc::Rc;
use std::{fs, io};

use forkyard_protocol::engine::Setuid;
use tokio::task::spawn_local;

use crate::process::Processes;

pub fn complete(processes: &Rc<Processes>, memory_bytes: u64, setuid: Setuid) -> io::Result<()> {
    // gVisor applies this to the links in `/proc` too, so users could not look into their own processes.
    fs::write("/proc/sys/kernel/yama/ptrace_scope", "0")?;
    let callers = setuid::Callers::default();
    spawn_local(memory::enforce(Rc::clone(processes), Rc::clone(&callers), memory_bytes));
    if setuid == Setuid::Agent {
        spawn_local(setuid::serve(setuid::listen()?, Rc::clone(processes), callers));
    }
    Ok(())
}
