//! The init of a virtual machine, and then its agent. It makes of a bare kernel what the keeper makes for a container.
//!
//! It starts in the initramfs and leaves for a mount namespace of its own. The kernel's helpers stay
//! behind with `modprobe` and the modules, so drivers load on demand although the guest's root has none.
//!
//! None of this confines the guest, whose root can undo all of it. The boundary is the machine.

mod flush;
mod inodes;
mod mounts;
mod network;
mod storage;

use std::convert::Infallible;
use std::ffi::CString;
use std::fmt::Display;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{io, thread};

use forkyard_linux::IoContext;
use forkyard_protocol::agent::{CgroupLayout, INVOCATION_VARIABLE, Invocation};
use forkyard_protocol::engine::VmInit;
use forkyard_protocol::keeper::Limits;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Resource, Rlimit};
use rustix::time::{ClockId, Timespec};

use crate::engine::EngineProfile;
use crate::process::Processes;
use crate::server;

/// The machine's root can reach its cgroups.
const PROFILE: EngineProfile =
    EngineProfile { reuses_leaves: false, flush: flush::flush, ..EngineProfile::LINUX };
/// There is no filter in a virtual machine that would ask for a pass.
const CGROUP_LAYOUT: CgroupLayout = CgroupLayout::Unified { clone_pass: 0 };

/// The drivers that every boot needs, named so that each sorts after those it depends on.
const BOOT_MODULES: &str = "/boot-modules";
/// The kernel is told of it last. During a boot it would run it for much that it has built in.
const MODPROBE: &str = "/bin/modprobe";
const LINE: &str = "/dev/vport0p1";
const DEVICE_POLL: Duration = Duration::from_millis(2);

const CGROUPS: &str = "/sys/fs/cgroup";
const OPEN_FILES: Rlimit = Rlimit { current: Some(65_536), maximum: Some(524_288) };

/// Becomes the agent, and returns only if a step fails.
pub fn init(VmInit { slot, limits, open_files }: VmInit) -> io::Result<Infallible> {
    mounts::prepare_initramfs()?;
    load_modules()?;
    mounts::enter_root(limits)?;
    // On a full disk the clock stays as the emulated one set it, right to the second.
    let _ = set_clock();
    storage::mount();
    network::connect(slot)?;
    fs::write("/proc/sys/kernel/modprobe", MODPROBE).step("let the kernel load modules")?;
    rustix::process::setrlimit(Resource::Nofile, OPEN_FILES).step("raise the limit on open files")?;
    become_agent(&Invocation::ServeVm { open_files }, &open_line()?, &limit_work(limits)?)
}

/// What [`init`] goes on as.
pub async fn serve(open_files: u64) -> io::Result<()> {
    inodes::keep_well_below(open_files)?;
    server::serve_line(
        forkyard_linux::spawn::inherit(forkyard_protocol::agent::LISTENER_DESCRIPTOR)?,
        Processes::start(&PROFILE, CGROUP_LAYOUT, None)?,
    )
    .await
}

fn load_modules() -> io::Result<()> {
    let entries = fs::read_dir(BOOT_MODULES).step("list the modules")?;
    let mut modules = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    modules.sort();
    for module in modules {
        rustix::system::finit_module(File::open(&module)?, c"", 0)
            .step(format_args!("load {}", module.display()))?;
        fs::remove_file(module)?;
    }
    Ok(())
}

/// The host stamps the files, so `make` needs the two clocks to agree. The root's own stamp tells the time.
fn set_clock() -> io::Result<()> {
    fs::set_permissions("/", fs::metadata("/")?.permissions())?;
    let root = fs::metadata("/")?;
    let now = Timespec { tv_sec: root.ctime(), tv_nsec: root.ctime_nsec() };
    Ok(rustix::time::clock_settime(ClockId::Realtime, now)?)
}

/// QEMU announces the port, and then its other end. If it never does, the server gives up on the boot.
fn open_line() -> io::Result<File> {
    loop {
        match File::options().read(true).write(true).open(LINE) {
            Ok(line) if is_connected(&line)? => return Ok(line),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error).step("open the line"),
            _ => thread::sleep(DEVICE_POLL),
        }
    }
}

fn is_connected(line: &File) -> io::Result<bool> {
    let mut line = [PollFd::new(line, PollFlags::OUT)];
    rustix::event::poll(&mut line, None)?;
    Ok(!line[0].revents().contains(PollFlags::HUP))
}

/// The number of processors is the limit on their time, and there is no swap.
fn limit_work(limits: Limits) -> io::Result<File> {
    let set = |name: &str, value: &dyn Display| {
        fs::write(format!("{CGROUPS}/{name}"), value.to_string()).step(format_args!("set {name}"))
    };
    // The limit is then what ends a greedy command, and says so, however much it asks for at once.
    fs::write("/proc/sys/vm/overcommit_memory", "1").step("allow overcommitment")?;
    let work = format!("{CGROUPS}/work");
    set("cgroup.subtree_control", &"+memory +pids")?;
    fs::create_dir(&work).step("make the commands' cgroup")?;
    set("work/memory.max", &limits.memory_bytes)?;
    set("work/pids.max", &limits.processes)?;
    set("work/cgroup.subtree_control", &"+memory +pids")?;
    File::open(work)
}

fn become_agent(invocation: &Invocation, line: &File, work: &File) -> io::Result<Infallible> {
    let variable = CString::new(format!("{INVOCATION_VARIABLE}={}", serde_json::to_string(invocation)?))?;
    let (agent, null) =
        (File::open("/proc/self/exe")?, File::options().read(true).write(true).open("/dev/null")?);
    let descriptors = [&null, &null, &null, line, work].map(AsFd::as_fd);
    forkyard_linux::process::execute(agent.as_fd(), c"forkyard-agent", &variable, &descriptors)
}
