//! Executables that are run from memory, where nobody can change them.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;

use rustix::fs::{MemfdFlags, Mode, SealFlags};

use crate::error::{ErrorContext, Result};

/// Two copies of the agent, which all guests share.
pub struct AgentFiles {
    /// Nobody may read this one. The kernel lets only the host trace a process that runs such a file, so a
    /// guest's root can trace all its processes but the agent.
    pub agent: File,
    /// A monitor needs to read its own, for its guest.
    pub monitor: File,
}

impl AgentFiles {
    pub fn seal(executable: &[u8]) -> Result<Self> {
        let copy = |mode| seal("forkyard-agent", executable, mode);
        Ok(Self { agent: copy(0o111)?, monitor: copy(0o555)? })
    }
}

pub fn seal(name: &str, executable: &[u8], mode: u32) -> Result<File> {
    let seal = || -> io::Result<File> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING | MemfdFlags::EXEC;
        let mut file = File::from(rustix::fs::memfd_create(name, flags)?);
        file.write_all(executable)?;
        rustix::fs::fchmod(&file, Mode::from_raw_mode(mode))?;
        rustix::fs::fcntl_add_seals(
            &file,
            SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE,
        )?;
        // A kernel may refuse to execute a file that anyone has open for writing.
        File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
    };
    seal().step(format_args!("load {name}"))
}
