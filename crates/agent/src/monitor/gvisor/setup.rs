//! What `runsc` is told.

use std::io;

use forkyard_protocol::HOSTNAME;
use forkyard_protocol::agent::{INVOCATION_VARIABLE, Invocation};
use forkyard_protocol::engine::{ALLOW_SUID, GUEST_ROOT, Setuid};
use forkyard_protocol::keeper::Limits;
use forkyard_protocol::storage::DriveMount;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::gvisor::INSTANCE_FILE;

/// Executed from a descriptor it would have no path, without which the C library does not start. The
/// [library](forkyard_linux::GVISOR_PRELOAD) for setuid programs has this path too.
pub const AGENT: &str = "/dev/.forkyard-agent";

const FLAGS: [&str; 6] = [
    "--root=/run/runsc",
    // Named, so that no release's default can be the platform that needs /dev/kvm.
    "--platform=systrap",
    "--network=sandbox",
    // Without it, one connection to the outside would keep memory from being saved.
    "--net-disconnect-ok",
    // The keeper has set the limits, and the disk beneath is what a snapshot copies.
    "--ignore-cgroups",
    "--overlay2=none",
];

/// Root's. They count only within gVisor, where any user can have them all in a namespace of their own.
const CAPABILITIES: [&str; 19] = [
    "CAP_AUDIT_WRITE",
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_DAC_READ_SEARCH",
    "CAP_FOWNER",
    "CAP_FSETID",
    "CAP_IPC_LOCK",
    "CAP_IPC_OWNER",
    "CAP_KILL",
    "CAP_NET_ADMIN",
    "CAP_NET_BIND_SERVICE",
    "CAP_SETFCAP",
    "CAP_SETGID",
    "CAP_SETPCAP",
    "CAP_SETUID",
    "CAP_SYS_ADMIN",
    "CAP_SYS_CHROOT",
    "CAP_SYS_NICE",
    "CAP_SYS_PTRACE",
];

/// It is saved with the guest's memory, since `runsc` restores that only if it is told the same.
#[derive(Serialize, Deserialize)]
pub struct RunscSetup {
    pub flags: Vec<String>,
    pub specification: Value,
}

impl RunscSetup {
    pub fn new(limits: Limits, setuid: Setuid, drives: &[DriveMount]) -> io::Result<Self> {
        let allow_suid = (setuid == Setuid::Kernel).then(|| format!("--{ALLOW_SUID}"));
        let flags = FLAGS.map(str::to_owned).into_iter().chain(allow_suid).collect();
        Ok(Self { flags, specification: specification(limits, setuid, drives)? })
    }
}

fn specification(limits: Limits, setuid: Setuid, drives: &[DriveMount]) -> io::Result<Value> {
    let invocation =
        serde_json::to_string(&Invocation::ServeGvisor { memory_bytes: limits.memory_bytes, setuid })?;
    let limit = |kind: &str, soft: u32, hard: u32| json!({ "type": kind, "soft": soft, "hard": hard });
    let shared_memory = format!("size={}", limits.memory_bytes / 2);
    let bind = |path: &str, access: &str| json!({ "destination": path, "type": "bind", "source": format!("{GUEST_ROOT}{path}"), "options": [access] });
    let system = [
        bind(AGENT, "ro"),
        bind(INSTANCE_FILE, "rw"),
        json!({ "destination": "/dev/shm", "type": "tmpfs", "options": ["mode=1777", shared_memory] }),
        // `runsc` covers an empty /tmp with memory unless it is named here, and skips a type it does not know.
        json!({ "destination": "/tmp", "type": "on-the-disk" }),
    ];
    // They are in place already. Unless they are named, the guest takes them for directories of its root.
    let drives =
        drives.iter().map(|drive| bind(drive.path.as_str(), if drive.quota.is_some() { "rw" } else { "ro" }));
    Ok(json!({
        "ociVersion": "1.0.2",
        "hostname": HOSTNAME,
        "root": { "path": GUEST_ROOT },
        "process": {
            "args": [AGENT],
            // Without `HOME`, `runsc` would read the guest's user database to find one.
            "env": [format!("{INVOCATION_VARIABLE}={invocation}"), "HOME=/"],
            "cwd": "/",
            "capabilities": { "bounding": CAPABILITIES, "effective": CAPABILITIES, "permitted": CAPABILITIES },
            "rlimits": [
                limit("RLIMIT_NOFILE", 65_536, 524_288),
                limit("RLIMIT_NPROC", limits.processes, limits.processes),
                limit("RLIMIT_CORE", 0, 0),
            ],
        },
        "mounts": Vec::from_iter(system.into_iter().chain(drives)),
        "linux": {
            "namespaces": [
                { "type": "network", "path": "/proc/self/ns/net" },
                { "type": "pid" }, { "type": "ipc" }, { "type": "uts" }, { "type": "mount" },
            ],
        },
    }))
}
