//! Checks that a host has what the keeper needs, without changing anything that lasts.

use std::fs::{self, File};
use std::path::Path;

use forkyard_linux::process::{self, ForkOptions};
use forkyard_protocol::datagram;
use forkyard_protocol::engine::{Accelerator, Kernel};
use rustix::thread::UnshareFlags;
use serde::Serialize;

use crate::cgroup::{Cgroups, kvm_hinders_freezing};
use crate::engines::Engines;
use crate::error::{ErrorContext, Result, other};
use crate::host::{self, GIB, MIB};
use crate::{data_dir, network, pool, report, volumes};

const OLDEST_KERNEL: [u32; 3] = [6, 8, 0];
/// The least memory that an open file takes, which counts against its sandbox.
const OPEN_FILE_BYTES: u64 = 192;

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    /// What was found.
    pub detail: String,
    /// What to do about a failure.
    pub fix: Option<String>,
}

/// Checks the host, and `data_dir` if one is given. The calling process must have one thread.
pub fn doctor(data_dir: Option<&Path>, engines: &Engines) -> Vec<Check> {
    let mut checks = vec![
        check("root", root(), "Run Forkyard with sudo."),
        check("kernel", kernel(), "Install Linux 6.8 or later, as in Debian 13 and Ubuntu 24.04."),
        check("btrfs", filesystem("btrfs"), "Run `modprobe btrfs`, or use a kernel that has btrfs."),
        check(
            "overlay",
            filesystem("overlay"),
            "Run `modprobe overlay`, or use a kernel that has overlayfs.",
        ),
        check("loop", device(pool::LOOP_CONTROL), "Run `modprobe loop`."),
        check("tun", device("/dev/net/tun"), "Run `modprobe tun`."),
        check(
            "user namespaces",
            user_namespaces(),
            "As root, run `sysctl user.max_user_namespaces=15000`, on a kernel with CONFIG_USER_NS.",
        ),
        check(
            "cgroups",
            cgroups(),
            "Mount cgroups at /sys/fs/cgroup, and take any cgroup_disable= off the kernel's command line.",
        ),
        check(
            "open files",
            open_files(),
            "As root, run `sysctl fs.file-max=9223372036854775807`, as systemd does.",
        ),
        check("mkfs.btrfs", program("mkfs.btrfs"), "Run `apt-get install btrfs-progs`."),
        check("nft", program("nft"), "Run `apt-get install nftables`."),
        check(
            "network",
            network(),
            "Run as root, with nft installed, on a kernel that has veth, tun, nft_fib_ipv4 and nft_tproxy.",
        ),
        check(
            "free disk",
            free_disk(data_dir.unwrap_or(Path::new("/var/lib"))),
            "Free some space, or choose a data directory on a larger filesystem.",
        ),
    ];
    if let Some(path) = data_dir.filter(|path| path.exists()) {
        let private = data_dir::open(path).map(|_| format!("only root can change {}", path.display()));
        checks.push(check("data directory", private, "Choose a directory that only root can change."));
    }
    checks.push(check(
        "gvisor",
        engines.diagnose(Kernel::Gvisor),
        "Run `forkyard engine install gvisor` again.",
    ));
    checks.push(check(
        "microvm",
        engines.diagnose(Kernel::Microvm),
        "Run `modprobe kvm`, or choose `--microvm-accelerator tcg`.",
    ));
    if engines.accelerator == Some(Accelerator::Kvm) {
        let fix = "Install Linux 6.12.2 or later, or boot with kvm.nx_huge_pages=never.";
        checks.push(check("live snapshots", kvm_snapshots(), fix));
    }
    checks
}

fn check(name: &'static str, finding: Result<String>, fix: &str) -> Check {
    match finding {
        Ok(detail) => Check { name, ok: true, detail, fix: None },
        Err(error) => Check { name, ok: false, detail: error.message, fix: Some(fix.to_owned()) },
    }
}

fn judge(ok: bool, detail: String) -> Result<String> {
    if ok { Ok(detail) } else { Err(other(detail)) }
}

fn root() -> Result<String> {
    let user = rustix::process::geteuid();
    judge(user.is_root(), format!("running as user {}", user.as_raw()))
}

fn kernel() -> Result<String> {
    let release = host::kernel_release();
    judge(host::kernel_version(&release) >= OLDEST_KERNEL, format!("Linux {release}"))
}

/// No cgroup counts open files, so the host's table must outlast its memory, which is shared out.
fn open_files() -> Result<String> {
    let most = host::read_number("/proc/sys/fs/file-max")?;
    let memory = host::field(&host::read("/proc/meminfo")?, "MemTotal:").unwrap_or(0) * 1024;
    let enough = most >= memory / OPEN_FILE_BYTES;
    judge(
        enough,
        if enough { "limited only by memory".to_owned() } else { format!("sandboxes could take all {most}") },
    )
}

fn kvm_snapshots() -> Result<String> {
    let hindered = kvm_hinders_freezing(&Cgroups::locate("forkyard")?);
    judge(!hindered, format!("a running machine {} be frozen", if hindered { "cannot" } else { "can" }))
}

fn filesystem(name: &str) -> Result<String> {
    if host::read("/proc/filesystems")?.split_whitespace().any(|listed| listed == name) {
        return Ok("in the kernel".to_owned());
    }
    host::run("modprobe", &["--dry-run", name]).map(|()| "available as a module".to_owned())
}

fn device(path: &str) -> Result<String> {
    fs::metadata(path).step(format_args!("find {path}")).map(|_| path.to_owned())
}

fn program(name: &str) -> Result<String> {
    let mut candidates = std::env::split_paths(host::PROGRAM_PATH).map(|directory| directory.join(name));
    let found = candidates.find(|path| path.is_file()).map(|path| path.display().to_string());
    found.ok_or_else(|| other(format_args!("not found in {}", host::PROGRAM_PATH)))
}

fn user_namespaces() -> Result<String> {
    in_child(|| process::unshare(UnshareFlags::NEWUSER).step("make a user namespace"))?;
    Ok("can be made".to_owned())
}

fn cgroups() -> Result<String> {
    Ok(Cgroups::locate("forkyard")?.backend().description().to_owned())
}

fn network() -> Result<String> {
    in_child(|| network::probe().step("build a trial gateway"))?;
    Ok("a trial gateway and link could be made".to_owned())
}

fn free_disk(data_dir: &Path) -> Result<String> {
    let nearest = data_dir.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    let directory = File::open(nearest).step(format_args!("open {}", nearest.display()))?;
    let free = host::free_bytes(directory)?;
    // Pools that exist have their space already.
    let needed = if data_dir.join("keeper").exists() { GIB } else { volumes::INITIAL_BYTES };
    let detail = format!("{} MiB free at {}, of {} MiB wanted", free / MIB, nearest.display(), needed / MIB);
    judge(free >= needed, detail)
}

/// Tries something in a process of its own, so that whatever it changes ends with it.
fn in_child(trial: impl FnOnce() -> Result<()>) -> Result<()> {
    let (ours, theirs) = datagram::pair().step("make a socket")?;
    let child = process::fork(ForkOptions::default(), move || report::send(theirs, &trial())).step("fork")?;
    let outcome = report::receive(ours, "the trial");
    child.reap().step("wait for the trial")?;
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_releases_compare_by_number() {
        for release in ["6.8.0-31-generic", "6.12.48+deb13-amd64", "7.0-rc1"] {
            assert!(host::kernel_version(release) >= OLDEST_KERNEL, "{release}");
        }
        for release in ["6.1.0-40-amd64", "5.15.0", "unknown"] {
            assert!(host::kernel_version(release) < OLDEST_KERNEL, "{release}");
        }
        assert_eq!(["6.12.48+deb13", "6.12-rc7"].map(host::kernel_version), [[6, 12, 48], [6, 12, 0]]);
    }
}
