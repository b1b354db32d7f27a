//! Answers the few system calls for which the host's kernel would describe the host, and not the sandbox.
//!
//! This runs in the PID 1 of a container, and in that of a jail, whose engine makes the same calls for its guest.
//! It has a thread of its own, so no caller waits for a busy agent. It confines nothing: whenever it cannot
//! answer, the kernel does.

mod allocation;
mod path;
mod volumes;

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::{io, process, thread};

use forkyard_linux::seccomp::notify::{self, Notification, NotifyListener, SupervisedCall};
use forkyard_linux::spawn::inherit;
use forkyard_protocol::MAX_PATH_BYTES;
use forkyard_protocol::sensors::Sensors;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use self::allocation::Allocator;
use self::volumes::VolumeSensors;
use crate::figures::MemorySensor;

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

struct CallSupervisor {
    listener: Arc<NotifyListener>,
    volumes: Arc<VolumeSensors>,
    memory: Option<Arc<MemorySensor>>,
    allocator: Allocator,
}

pub fn start(sensors: &Sensors, memory: Option<Arc<MemorySensor>>) -> io::Result<()> {
    let (listener, volumes) =
        (Arc::new(NotifyListener(inherit(sensors.listener)?)), VolumeSensors::inherit(sensors)?);
    let supervise = move || {
        // Nobody else would answer, so the sandbox must not run on without this thread.
        let volumes = Arc::new(volumes().unwrap_or_else(|_| process::exit(1)));
        let allocator = Allocator::new(&listener, &volumes);
        CallSupervisor { listener, volumes, memory, allocator }.run();
    };
    thread::Builder::new().spawn(supervise).map(drop)
}

impl CallSupervisor {
    fn run(mut self) {
        loop {
            let Ok(notification) = self.listener.receive() else { continue };
            let answered = match notification.call {
                SupervisedCall::Fallocate { .. } if self.allocator.take(notification).is_ok() => continue,
                _ => self.answer(&notification),
            };
            match answered {
                Ok(()) => self.listener.succeed(&notification),
                Err(_) => self.listener.proceed(&notification),
            }
        }
    }

    fn answer(&self, notification: &Notification) -> io::Result<()> {
        let thread = notification.thread;
        let memory = File::options().read(true).write(true).open(format!("/proc/{thread}/mem"))?;
        let describe = |file: OwnedFd| notify::statfs_answer(&file, self.volumes.space_of(&file)?);
        let (answer, output) = match notification.call {
            SupervisedCall::StatFs { path, output } => (describe(resolve(thread, &memory, path)?)?, output),
            SupervisedCall::FStatFs { file, output } => (
                describe(rustix::fs::open(format!("/proc/{thread}/fd/{file}"), PATH_ONLY, Mode::empty())?)?,
                output,
            ),
            SupervisedCall::SysInfo { output } => {
                (notify::sysinfo_answer(self.memory.as_ref().ok_or(Errno::NOSYS)?.read()?.summary())?, output)
            }
            SupervisedCall::Fallocate { .. } | SupervisedCall::Other => return Err(Errno::NOSYS.into()),
        };
        // A caller that still waits had not passed its number to another when its memory was opened.
        if !self.listener.is_waiting(notification) {
            return Err(Errno::SRCH.into());
        }
        memory.write_all_at(&answer, output)
    }
}

/// Opens what the path at `address` means to the caller.
fn resolve(thread: u32, memory: &File, address: u64) -> io::Result<OwnedFd> {
    let mut bytes = [0; MAX_PATH_BYTES + 1];
    let length = memory.read_at(&mut bytes, address)?;
    let path = CStr::from_bytes_until_nul(&bytes[..length]).map_err(io::Error::other)?;
    path::resolve(thread, path.to_bytes())
}
