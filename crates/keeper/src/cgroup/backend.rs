//! All that differs between the two versions of cgroups.

use std::path::{Path, PathBuf};

use forkyard_linux::process::{Child, ForkOptions};
use forkyard_protocol::Slot;
use forkyard_protocol::agent::CgroupLayout;

use super::{Cgroups, Hierarchy};
use crate::error::Result;

/// Bytes read, bytes written, reads and writes: as totals, or for each second.
pub type IoAmounts = [u64; 4];
/// In the same order.
pub type IoThrottles = [Option<u64>; 4];

/// The control files, and the fields in them, that differ only in their names.
pub struct ControlFiles {
    pub threads: &'static str,
    /// Takes the first word to freeze a group, and the second to thaw it.
    pub freeze: (&'static str, [&'static str; 2]),
    /// Has this line once a group is frozen.
    pub frozen: (&'static str, &'static str),
    /// Has the user and the system time.
    pub cpu_times: &'static str,
    /// A field of `cpu.stat`, and how many of its units make a millisecond.
    pub cpu_throttled: (&'static str, u64),
    pub memory_usage: &'static str,
    pub memory_peak: &'static str,
    /// Has the field `oom_kill`.
    pub memory_events: &'static str,
    /// The first is the one that is set for all slots together.
    pub memory_limits: &'static [&'static str],
    /// In `memory.stat`: the cached files that the kernel would drop first.
    pub inactive_cache: &'static str,
    /// In `memory.stat`: all that the kernel can drop. A tmpfs is not among it.
    pub reclaimable: &'static [&'static str],
}

pub trait CgroupBackend {
    /// For the operator.
    fn description(&self) -> &'static str;

    fn files(&self) -> &'static ControlFiles;

    /// Where groups called `name` belong, given `/proc/self/cgroup`, and the systemd unit that is to own them.
    fn locate(&self, name: &str, membership: &str) -> Result<(Vec<Hierarchy>, Option<String>)>;

    /// Adds any optional hierarchy that the host has and these groups do not. Says whether it did.
    fn extend(&self, cgroups: &mut Cgroups) -> Result<bool>;

    /// Makes whatever is missing of the server's groups.
    fn prepare(&self, cgroups: &Cgroups) -> Result<()>;

    /// Whether a group that has limited children can hold no process itself, so that PID 1 needs one of its own.
    fn needs_agent_group(&self) -> bool;

    /// Lets a slot's group, which no process is in any longer, have limited children.
    fn enable_children(&self, slot: &Path) -> Result<()>;

    /// Does what else the guest's root needs to use at most `max_leaves` leaves in a `work` that it owns.
    fn delegate(&self, slot: &Path, work: &Path, max_leaves: u64, guest_root: u32) -> Result<()>;

    /// Whether the kernel holds an agent to that number of leaves, and to one level of them.
    fn limits_leaves(&self) -> bool;

    /// What agents are told, of whose slots this many hierarchies have a `work`.
    fn layout(&self, hierarchies: u8) -> Result<CgroupLayout>;

    /// Forks a child into `groups`, one for each hierarchy. Its `body` is told whether it got there.
    ///
    /// No whole process is moved between groups, which would wait for an RCU grace period.
    fn fork(
        &self,
        slot: Slot,
        groups: &[PathBuf],
        options: ForkOptions<'_>,
        body: Box<dyn FnOnce(Result<()>) + '_>,
    ) -> Result<Child>;

    /// Whether, under this release of Linux, a freeze waits for ever on KVM's kernel thread.
    fn freezer_waits_for_kvm(&self, release: &str) -> bool;

    /// `microseconds` are of each period.
    fn limit_cpu(&self, group: &Path, microseconds: u64) -> Result<()>;

    fn cpu_ms(&self, group: &Path) -> Result<u64>;

    /// Sets a limit at which the kernel kills, and allows no swap.
    fn limit_memory(&self, group: &Path, bytes: u64) -> Result<()>;

    /// Changes that limit. Fails if the group holds more, unless the kernel kills instead.
    fn change_memory_limit(&self, group: &Path, bytes: u64) -> Result<()>;

    /// Lets a group move as much as its limit to swap, or else nothing more.
    fn allow_swap(&self, group: &Path, is_allowed: bool) -> Result<()>;

    /// Has the kernel move some of the group's memory out. Says whether there may be more.
    fn reclaim(&self, group: &Path) -> bool;

    /// Has the first of the group's [limits](ControlFiles::memory_limits) hold allocations up, and kill nothing.
    fn stall_at_memory_limit(&self, group: &Path) -> Result<()>;

    /// Whether such a group is known to be holding allocations up, so that the kernel has dropped all that it can.
    fn is_stalled(&self, group: &Path) -> Result<bool>;

    /// The kernel's own caches for a group, as far as they are not among [those](ControlFiles::reclaimable).
    fn unlisted_cache(&self, group: &Path) -> Result<Option<u64>>;

    /// How often the group's own limit has refused memory. A kernel may lack the files, which gives zero.
    fn memory_limit_hits(&self, group: &Path) -> u64;

    /// Whether those include the refusals that dropping cached files made good.
    fn hits_include_reclaim(&self) -> bool;

    /// The group that holds all slots, if the kernel can throttle their use of a disk.
    fn throttled_group<'a>(&self, cgroups: &'a Cgroups) -> Option<&'a Path>;

    /// Has the kernel count the use of `device`, which is `MAJOR:MINOR`, beneath that group.
    fn start_counting_io(&self, top: &Path, device: &str) -> Result<()>;

    /// Gives nothing for a group that is gone.
    fn io_totals(&self, group: &Path, device: &str) -> Result<Option<IoAmounts>>;

    fn throttle_io(&self, group: &Path, device: &str, throttles: IoThrottles) -> Result<()>;
}
