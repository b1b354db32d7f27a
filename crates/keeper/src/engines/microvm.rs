//! The `microvm` engine: a jail with no network, which is lent the devices that QEMU uses.

use std::fs::{self, File};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use forkyard_protocol::Slot;
use forkyard_protocol::agent::Invocation;
use forkyard_protocol::engine::{Accelerator, MonitorSpec};
use forkyard_protocol::keeper::{FailureKind, Limits};
use forkyard_protocol::vm::{self, RUNTIME_DIRECTORIES, STORAGE_DIRECTORIES};
use rustix::fs::{FileType, OFlags};

use super::{Confinement, FillUnderlay, HostEngine, StartFacts, jail};
use crate::error::{ErrorContext, Result, failure};
use crate::host::MIB;
use crate::mounts::{DISK, UNDERLAY};
use crate::network::{self, Network};
use crate::volumes;

/// Beside the overlay's directories, so it shares their quota and their snapshots, but is no file of the guest's.
const SCRATCH_FILE: &str = "scratch-disk";

pub struct MicrovmEngine {
    kit: PathBuf,
    accelerator: Accelerator,
}

impl MicrovmEngine {
    pub fn new(kit: PathBuf, accelerator: Option<Accelerator>) -> Result<Self> {
        let message =
            "`microvm` has no accelerator; start the server with `--microvm-accelerator kvm` or `tcg`";
        Ok(Self { kit, accelerator: accelerator.ok_or_else(|| failure(FailureKind::NoEngine, message))? })
    }
}

impl HostEngine for MicrovmEngine {
    fn confinement(&self) -> Confinement {
        Confinement::MONITOR
    }

    /// The machine's memory cannot be reclaimed. The rest is for translated code and open files.
    fn host_limits(&self, guest: Limits) -> Limits {
        Limits {
            memory_bytes: vm::memory_bytes(guest).saturating_add(512 * MIB),
            processes: guest.vcpus.saturating_add(256),
            ..guest
        }
    }

    /// The devices are in the monitor's order. The jail could open neither.
    fn connect(&self, network: &Network, slot: Slot, _owned: Option<BorrowedFd<'_>>) -> Result<Vec<OwnedFd>> {
        let mut devices = vec![network.open_tap(slot).step("connect the sandbox's network")?];
        if self.accelerator == Accelerator::Kvm {
            devices
                .push(File::options().read(true).write(true).open("/dev/kvm").step("open /dev/kvm")?.into());
        }
        network::enter_empty().step("make an empty network")?;
        Ok(devices)
    }

    fn underlay(&self) -> Option<FillUnderlay> {
        Some(make_mount_points)
    }

    fn open_disk_files(&self) -> Result<Vec<OwnedFd>> {
        let flags = OFlags::RDWR | OFlags::CREATE;
        Ok(vec![volumes::open_beneath(DISK, SCRATCH_FILE, FileType::RegularFile, flags)?.into()])
    }

    fn build_root(&self, guest: OwnedFd) -> Result<(OwnedFd, &'static str)> {
        let root = jail::create(&self.kit)?;
        jail::complete(&root, &guest).map(|guest_root| (root, guest_root))
    }

    fn invocation(&self, StartFacts { slot, limits, drives, sensors, .. }: StartFacts<'_>) -> Invocation {
        let machine = MonitorSpec::Microvm { limits, slot, accelerator: self.accelerator };
        Invocation::Monitor { machine, sensors, drives: drives.to_vec() }
    }

    fn diagnose(&self) -> Result<String> {
        Ok(match self.accelerator {
            Accelerator::Kvm => {
                fs::metadata("/dev/kvm").map(|_| "installed, and /dev/kvm exists").step("find /dev/kvm")?
            }
            Accelerator::Tcg => "installed, with slow software emulation",
        }
        .to_owned())
    }
}

/// So that the guest's init can mount without changing a file.
fn make_mount_points(layer: &OwnedFd) -> Result<()> {
    for name in STORAGE_DIRECTORIES.iter().chain(&RUNTIME_DIRECTORIES) {
        fs::create_dir_all(Path::new(UNDERLAY).join(name)).step(format_args!("make the guest's /{name}"))?;
    }
    // `fusermount` cannot unmount without this, which images leave to whatever runs them.
    rustix::fs::symlinkat("/proc/self/mounts", layer, "etc/mtab").step("make the guest's /etc/mtab")
}
