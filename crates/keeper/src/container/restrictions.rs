//! What PID 1 inherits, and so hands on to everything in the guest.

use rustix::process::{Resource, Rlimit};
use rustix::thread::{CapabilitySet, CpuSet};

use crate::error::{Result, Step};
use crate::host::{self, MIB};
use crate::plan::Plan;

/// What the guest's root may do, to the guest's own files and processes. These are Docker's defaults
/// without `NET_RAW` and `MKNOD`.
const CAPABILITIES: [CapabilitySet; 12] = [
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
const OOM_SCORE_ADJUSTMENT: i32 = 100;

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

/// Programs size themselves by their affinity, which is what `nproc` counts.
pub fn set_affinity(plan: &Plan<'_>) -> Result<()> {
    let allowed = rustix::thread::sched_getaffinity(None).step("read the CPU affinity")?;
    let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect();
    let mut chosen = CpuSet::new();
    for cpu in share(&allowed, plan.slot.number().into(), plan.limits.vcpus as usize) {
        chosen.set(cpu);
    }
    rustix::thread::sched_setaffinity(None, &chosen).step("set the CPU affinity")
}

pub fn drop_capabilities() -> Result<()> {
    let kept = CAPABILITIES.into_iter().collect();
    host::bound_capabilities(kept)?;
    host::keep_capabilities(kept)
}

/// Neighbouring slots get neighbouring runs of processors.
fn share(allowed: &[usize], slot: usize, vcpus: usize) -> impl Iterator<Item = usize> {
    let count = vcpus.clamp(1, allowed.len());
    allowed.iter().copied().cycle().skip(slot * count % allowed.len()).take(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_spread_over_the_allowed_processors() {
        let share = |slot, vcpus| share(&[0, 2, 4, 6, 7], slot, vcpus).collect::<Vec<_>>();
        assert_eq!([share(0, 2), share(1, 2), share(2, 2)], [[0, 2], [4, 6], [7, 0]]);
        assert_eq!(share(3, 32), [0, 2, 4, 6, 7]);
        assert_eq!(share(6, 0), [2]);
    }
}
