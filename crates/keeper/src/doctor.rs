//! Checks that a host has what the keeper needs, without changing anything that lasts.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use forkyard_linux::process::{self, ForkOptions};
use forkyard_protocol::datagram;
use forkyard_protocol::engine::{Accelerator, Kernel};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use rustix::thread::UnshareFlags;
use serde::Serialize;

use crate::cgroup::{Cgroups, Version, kvm_hinders_freezing};
use crate::engines::Engines;
use crate::error::{Result, Step, other};
use crate::host::{self, GIB, MIB};
use crate::kit_owner::CheckedKit;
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
        engine(engines, Kernel::Gvisor),
        "Run `forkyard engine install gvisor` again.",
    ));
    checks.push(check(
        "microvm",
        engine(engines, Kernel::Microvm),
        "Run `modprobe kvm`, or choose `--microvm-accelerator tcg`.",
    ));
    if engines.accelerator == Some(Accelerator::Kvm) {
        let fix = "Install Linux 6.12.2 or later, or boot with kvm.nx_huge_pages=never.";
        checks.push(check("live snapshots", kvm_snapshots(), fix));
    }
    checks
}

/// A host needs no engine but `container`, so one that is not set up is only noted.
fn engine(engines: &Engines, kernel: Kernel) -> Result<String> {
    let kit = match engines.find(kernel) {
        Ok(kit) => kit,
        Err(absence) => {
            let root = engines.directory.join(kernel.to_string());
            root.is_dir().then(|| CheckedKit::open(&root)).transpose()?;
            return Ok(format!("optional: {absence}"));
        }
    };
    Ok(match (kernel, engines.accelerator) {
        (Kernel::Gvisor, _) => return gvisor(&kit),
        (Kernel::Microvm, Some(Accelerator::Kvm)) => {
            device("/dev/kvm").map(|_| "installed, and /dev/kvm exists")?
        }
        (Kernel::Microvm, _) => "installed, with slow software emulation",
    }
    .to_owned())
}

fn gvisor(kit: &Path) -> Result<String> {
    let kit = CheckedKit::open(kit)?;
    let output = Command::new(kit.path().join("usr/bin/runsc")).arg("--version").env_clear().output();
    let output = output.step("run the kit's runsc")?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let version = printed.lines().find_map(|line| line.strip_prefix("runsc version "));
    let version = version.ok_or_else(|| other("the kit's runsc does not give its version"))?;
    let today = Offset::UTC.to_datetime(Timestamp::now()).date();
    Ok(format!("installed: {version}, {}", age(version, today)))
}

/// gVisor's versions have their date in them, the makers' and Debian's alike.
fn age(version: &str, today: Date) -> String {
    let mut numbers = version.split(|character: char| !character.is_ascii_digit());
    let released = numbers.find(|number| number.len() == 8).and_then(|number| number.parse::<Date>().ok());
    match released.map(|released| (today - released).get_days()) {
        Some(1) => "1 day old".to_owned(),
        Some(days @ 0..) => format!("{days} days old"),
        _ => "of unknown age".to_owned(),
    }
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
    Ok(match Cgroups::locate("forkyard")?.version {
        Version::Legacy => "version 1, with the memory, pids, cpu, cpuacct and freezer controllers",
        Version::Unified => "version 2, with the cpu, memory and pids controllers",
    }
    .to_owned())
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
    fn a_gvisor_release_is_as_old_as_the_date_in_its_version() {
        for (version, expected) in [
            ("release-20260817.0", "1 day old"),
            ("release-20260810.0-70-g12345678", "8 days old"),
            ("0.0~20240729.0", "750 days old"),
            ("release-20260819.0", "of unknown age"),
            ("release-20261399.0", "of unknown age"),
            ("VERSION_MISSING", "of unknown age"),
        ] {
            assert_eq!(age(version, jiff::civil::date(2026, 8, 18)), expected, "{version}");
        }
    }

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
