//! What PID 1 inherits, and so hands on to everything in the guest.

use rustix::process::{Resource, Rlimit};
use rustix::thread::CapabilitySet;

use crate::error::{ErrorContext, Result};
use crate::host::{self, MIB};

/// What the guest's root may do, to the guest's own files and processes. These are Docker's defaults
/// without `NET_RAW` and `MKNOD`, and with `SYS_PTRACE`, by which `service` and `lsof` find a process's files.
const CAPABILITIES: [CapabilitySet; 13] = [
    CapabilitySet::AUDIT_WRITE,
    CapabilitySet::CHOWN,
    CapabilitySet::DAC_OVERRIDE,
    CapabilitySet::FOWNER,
    CapabilitySet::FSETID,
    CapabilitySet::KILL,
    CapabilitySet::NET_BIND_SERVICE,
    CapabilitySet::SETFCAP,
    CapabilitySet::SETGID,
    CapabilitySet::SETPCAP,
    CapabilitySet::SETUID,
    CapabilitySet::SYS_CHROOT,
    CapabilitySet::SYS_PTRACE,
];

const UNLIMITED: u64 = u64::MAX;

/// Soft and hard limits. Neither goes above the hard limit that the keeper was started with.
const RESOURCE_LIMITS: [(Resource, u64, u64); 12] = [
    // At exactly one byte the kernel writes no core file and pipes none to the host's handler.
    // The seccomp filter keeps it there.
    (Resource::Core, 1, 1),
    (Resource::Nofile, 65_536, 524_288),
    (Resource::Stack, 8 * MIB, UNLIMITED),
    (Resource::Memlock, 8 * MIB, 8 * MIB),
    (Resource::Msgqueue, 819_200, 819_200),
    (Resource::Nice, 0, 0),
    (Resource::Rtprio, 0, 0),
    // The cgroup and the disk's quota bound these.
    (Resource::As, UNLIMITED, UNLIMITED),
    (Resource::Cpu, UNLIMITED, UNLIMITED),
    (Resource::Data, UNLIMITED, UNLIMITED),
    (Resource::Fsize, UNLIMITED, UNLIMITED),
    (Resource::Nproc, UNLIMITED, UNLIMITED),
];

/// A host that runs out of memory kills guests before its own services.
const OOM_SCORE_ADJUSTMENT: i32 = 500;

/// Replaces what the process inherited from whoever started the server.
pub fn reset_process() -> Result<()> {
    rustix::process::setsid().step("start a session")?;
    forkyard_linux::signal::reset_all().step("reset signals")?;
    for (resource, soft, hard) in RESOURCE_LIMITS {
        let ceiling = rustix::process::getrlimit(resource).maximum.unwrap_or(UNLIMITED);
        let limit = Rlimit { current: Some(soft.min(ceiling)), maximum: Some(hard.min(ceiling)) };
        rustix::process::setrlimit(resource, limit).step(format_args!("set the limit {resource:?}"))?;
    }
    host::set("/proc/self/oom_score_adj", OOM_SCORE_ADJUSTMENT)
}

pub fn drop_capabilities() -> Result<()> {
    let kept = CAPABILITIES.into_iter().collect();
    host::bound_capabilities(kept)?;
    host::keep_capabilities(kept)
}
