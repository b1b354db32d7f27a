//! What the keeper lends the PID 1 of a container or a jail, so that it can show the guest its own limits rather
//! than the host's figures. All are descriptors, by their numbers, and none changes a limit.

use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};

/// A `fallocate` of less than this many bytes is left to the kernel. It is a power of two.
pub const LARGE_ALLOCATION_BYTES: u32 = 1 << 27;
/// The files of a quota group that btrfs holds against its limit. Reservations come first, since they turn into
/// the last.
pub const QUOTA_CHARGES: [&str; 4] = ["rsv_data", "rsv_meta_prealloc", "rsv_meta_pertrans", "referenced"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sensors {
    /// The seccomp listener, which hears of `statfs`, `fstatfs`, `sysinfo` and large `fallocate` calls.
    pub listener: RawFd,
    /// A file that begins with a little-endian `u64`: how much more the project could store, with the pool grown
    /// as far as it can. It is empty until that is known.
    pub forecast: RawFd,
    pub volumes: VolumeSource,
    /// Absent for a jail, whose guest has a kernel of its own to ask.
    pub system: Option<SystemSensors>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum VolumeSource {
    Inherited(Vec<(VolumeSensor, RawFd)>),
    /// A standby's listening socket. When the sandbox gets its files, the keeper connects once, and sends a
    /// [datagram](crate::datagram) for each volume.
    Awaited(RawFd),
}

/// The disk, or a drive. It comes with its quota group's directory in sysfs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct VolumeSensor {
    /// The `st_dev` of its files.
    pub device: u64,

    /// The most that it may hold.
    pub size: u64,
    /// What it held when it was mounted, without being charged for it.
    pub inherited: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SystemSensors {
    pub memory_bytes: u64,
    /// The host's numbers of the processors that the sandbox runs on.
    pub processors: Vec<usize>,
    /// Files of the sandbox's cgroups, of either version.
    pub memory_usage: RawFd,
    pub memory_statistics: RawFd,
    pub cpu_statistics: RawFd,
    /// The files that cover `/proc/meminfo` and `/proc/stat`, open for writing.
    pub meminfo: RawFd,
    pub stat: RawFd,
}
