//! The agent under gVisor, which also does what Linux does for a sandbox and gVisor leaves undone.

mod memory;
pub mod setuid;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::SystemTime;

use forkyard_protocol::agent::CgroupLayout;
use forkyard_protocol::engine::Setuid;
use tokio::task::spawn_local;

use crate::engine::EngineProfile;
use crate::process::Processes;
use crate::server;

/// Holds a random text, which is new before the first instruction of each start and each restore.
pub const INSTANCE_FILE: &str = "/dev/forkyard-instance";

const PROFILE: EngineProfile = EngineProfile {
    // gVisor hangs up a session leader's whole group if one process is stopped while another ends.
    starts_sessions: false,
    discards_interrupted_line: false,
    hangs_up_foreground: false,
    after_second_boot: announce_instance,
    ..EngineProfile::LINUX
};

pub async fn serve(memory_bytes: u64, setuid: Setuid) -> io::Result<()> {
    // Unlike Linux, gVisor lets any signal end PID 1, down to a write to a closed pipe. No thread has started yet.
    forkyard_linux::signal::block_all()?;
    let line = take_standard_input()?;
    let processes = Processes::start(&PROFILE, CgroupLayout::Absent, None)?;
    // gVisor applies this to the links in `/proc` too, so users could not look into their own processes.
    fs::write("/proc/sys/kernel/yama/ptrace_scope", "0")?;
    let callers = setuid::Callers::default();
    spawn_local(memory::enforce(Rc::clone(&processes), Rc::clone(&callers), memory_bytes));
    if setuid == Setuid::Agent {
        spawn_local(setuid::serve(setuid::listen()?, Rc::clone(&processes), callers));
    }
    server::serve_line(line, processes).await
}

/// The line comes as standard input, since `runsc restore` can replace no other descriptor.
fn take_standard_input() -> io::Result<OwnedFd> {
    let line = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(line)
}

/// The monitor has rewritten the file from outside, of which those who watch it hear nothing.
fn announce_instance() {
    let _ = File::open(INSTANCE_FILE).and_then(|file| file.set_modified(SystemTime::now()));
}
