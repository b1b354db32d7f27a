//! What the keeper, the monitor and the init of a virtual machine must agree on.

use crate::agent::LISTENER_DESCRIPTOR;
use crate::limits::Limits;

/// The monitor's descriptor of the scratch disk's file, which is empty at a disk's first boot.
pub const SCRATCH_DESCRIPTOR: i32 = LISTENER_DESCRIPTOR + 1;
/// Its descriptor of the link to the gateway.
pub const TAP_DESCRIPTOR: i32 = LISTENER_DESCRIPTOR + 2;
/// Its descriptor of `/dev/kvm`, if that is the accelerator.
pub const KVM_DESCRIPTOR: i32 = LISTENER_DESCRIPTOR + 3;

/// The name under which the guest's kernel finds its root.
pub const ROOT_TAG: &str = "root";

/// Where Docker, containerd and Podman keep their layers. An overlay cannot write to virtio-fs, so these
/// are on the scratch disk.
pub const STORAGE_DIRECTORIES: [&str; 3] =
    ["var/lib/containerd", "var/lib/containers/storage", "var/lib/docker"];
/// What the same programs expect a boot to empty. These are in memory.
pub const RUNTIME_DIRECTORIES: [&str; 7] =
    ["run/containerd", "run/containers", "run/crun", "run/docker", "run/libpod", "run/netns", "run/runc"];

/// What a guest's kernel and its agent have, beyond the memory of the commands.
const SYSTEM_MEMORY: u64 = 448 << 20;

/// All of a machine's memory, in whole MiB. Its kernel spends a share on describing the rest.
pub fn memory_bytes(limits: Limits) -> u64 {
    let mebibytes = |bytes: u64| bytes >> 20;
    (mebibytes(limits.memory_bytes) * 33 / 32 + mebibytes(SYSTEM_MEMORY)).saturating_mul(1 << 20)
}
