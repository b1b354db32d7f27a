//! What the things that a project keeps open cost the server, and how much the server has.

use std::fs;
use std::path::Path;

use forkyard_share::{Budget, Cost, Shortage};
use forkyard_wire::{ApiError, Code};
use rustix::process::{Resource, getrlimit};

/// Its socket, and a file or a download at a time.
pub const SANDBOX: Cost = Cost { descriptors: 2, bytes: 64 << 10 };

/// Its spool file, the output that is on its way there, and its arguments.
pub fn command(args: &[String]) -> Cost {
    let args: usize = args.iter().map(|arg| size_of::<String>() + arg.len()).sum();
    Cost { descriptors: 1, bytes: (256 << 10) + args as u64 }
}

pub fn budget(memory_bytes: u64) -> Budget {
    Budget::new(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX), memory_bytes)
}

/// The host's memory, or the limit on this process's cgroup if that is less. A confined server cannot read that.
pub fn usable_memory() -> u64 {
    let host = rustix::system::sysinfo();
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = memory_limit(Path::new("/sys/fs/cgroup"), &memberships);
    host.totalram.saturating_mul(host.mem_unit.into()).min(limit.unwrap_or(u64::MAX))
}

/// The least on the way to the root. In a container, that may be the only group whose directory is there.
fn memory_limit(cgroups: &Path, memberships: &str) -> Option<u64> {
    let limit = |membership: &str| {
        let (hierarchy, file, group) = match membership.split_once(':')?.1.split_once(":/")? {
            ("", group) => (cgroups.to_owned(), "memory.max", group),
            ("memory", group) => (cgroups.join("memory"), "memory.limit_in_bytes", group),
            _ => return None,
        };
        let read = |group| fs::read_to_string(hierarchy.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(read).min()
    };
    memberships.lines().filter_map(limit).min()
}

pub fn no_capacity(shortage: Shortage) -> ApiError {
    Code::NoCapacity.because(shortage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_above_the_server_counts_in_either_version() {
        let cgroups = tempfile::tempdir().unwrap();
        for (group, file, limit) in [
            ("pod", "memory.max", "300\n"),
            ("pod/server", "memory.max", "max\n"),
            ("memory", "memory.limit_in_bytes", "200\n"),
        ] {
            fs::create_dir_all(cgroups.path().join(group)).unwrap();
            fs::write(cgroups.path().join(group).join(file), limit).unwrap();
        }
        let memberships = ["0::/pod/server\n", "5:pids:/pod\n4:memory:/hidden\n0::/\n", "0::/\n"];
        assert_eq!(memberships.map(|text| memory_limit(cgroups.path(), text)), [Some(300), Some(200), None]);
    }
}
