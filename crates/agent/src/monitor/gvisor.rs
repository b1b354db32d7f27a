//! Running a sandbox under gVisor. `runsc` confines its own kernel further, within the jail.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;

use forkyard_protocol::HOSTNAME;
use forkyard_protocol::agent::{INVOCATION_VARIABLE, Invocation, LISTENER_DESCRIPTOR};
use forkyard_protocol::engine::{ALLOW_SUID, GUEST_ROOT, Setuid};
use forkyard_protocol::keeper::Limits;
use forkyard_protocol::storage::DriveMount;
use serde_json::{Value, json};

use super::ProgramStarter;

const RUNSC: &str = "/usr/bin/runsc";
const BUNDLE: &str = "/run";
/// Executed from a descriptor it would have no path, without which the C library does not start. The
/// [library](forkyard_linux::GVISOR_PRELOAD) for setuid programs has this path too.
const AGENT: &str = "/dev/.forkyard-agent";

const FLAGS: [&str; 5] = [
    "--root=/run/runsc",
    // Named, so that no release's default can be the platform that needs /dev/kvm.
    "--platform=systrap",
    "--network=sandbox",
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

pub fn start(
    limits: Limits,
    setuid: Setuid,
    drives: &[DriveMount],
    line: &OwnedFd,
    starter: &mut ProgramStarter,
) -> io::Result<()> {
    fs::write(format!("{BUNDLE}/config.json"), specification(limits, setuid, drives)?.to_string())?;
    fs::copy("/proc/self/exe", format!("{GUEST_ROOT}{AGENT}"))?;
    // Unlike the original, this copy is inherited.
    let line = rustix::io::dup(line)?;
    let mut command = Command::new(RUNSC);
    command.args(FLAGS).args((setuid == Setuid::Kernel).then(|| format!("--{ALLOW_SUID}")));
    command.args(["run", "--bundle", BUNDLE]);
    command.arg(format!("--pass-fd={}:{LISTENER_DESCRIPTOR}", line.as_raw_fd()));
    starter.start(command.arg("sandbox"))
}

fn specification(limits: Limits, setuid: Setuid, drives: &[DriveMount]) -> io::Result<Value> {
    let invocation =
        serde_json::to_string(&Invocation::ServeGvisor { memory_bytes: limits.memory_bytes, setuid })?;
    let limit = |kind: &str, soft: u32, hard: u32| json!({ "type": kind, "soft": soft, "hard": hard });
    let shared_memory = format!("size={}", limits.memory_bytes / 2);
    let bind = |path: &str, access: &str| json!({ "destination": path, "type": "bind", "source": format!("{GUEST_ROOT}{path}"), "options": [access] });
    let system = [
        bind(AGENT, "ro"),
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
