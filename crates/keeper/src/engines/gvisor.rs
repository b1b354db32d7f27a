//! The `gvisor` engine. `runsc` makes namespaces and takes over the link to confine its own kernel, so its
//! jail owns its network, keeps its capabilities and is refused nothing by our filter.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::process::Command;

use forkyard_linux::{GVISOR_PRELOAD, GVISOR_PRELOAD_PATH};
use forkyard_protocol::agent::Invocation;
use forkyard_protocol::engine::{ALLOW_SUID, Kernel, MonitorSpec, SavedKit, Setuid};
use forkyard_protocol::keeper::Limits;
use forkyard_protocol::{Slot, SlotLink};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::kit::CheckedKit;
use super::{Confinement, FillUnderlay, HostEngine, StartFacts, jail};
use crate::error::{ErrorContext, Result, other};
use crate::host::MIB;
use crate::mounts::{self, INERT, NO_DEVICES, NO_SETUID, READ_ONLY, make_file, mount_on_new};
use crate::network::Network;
use crate::seccomp::Profile;

pub struct GvisorEngine {
    kit: PathBuf,
    setuid: Setuid,
    saved_kit: SavedKit,
}

impl GvisorEngine {
    pub fn new(kit: PathBuf, saved_kit: SavedKit) -> Self {
        let setuid = if kit.join(ALLOW_SUID).exists() { Setuid::Kernel } else { Setuid::Agent };
        Self { kit, setuid, saved_kit }
    }
}

impl HostEngine for GvisorEngine {
    fn confinement(&self) -> Confinement {
        Confinement {
            apparmor_profile: "forkyard-gvisor",
            filter: Profile::Gvisor,
            keeps_capabilities: true,
            owns_network: true,
            // One for its kernel, and one for the process that opens files for it.
            user_namespaces: 2,
            ..Confinement::MONITOR
        }
    }

    fn host_limits(&self, guest: Limits) -> Limits {
        host_limits(guest)
    }

    fn saves_memory(&self) -> bool {
        true
    }

    fn connect(&self, network: &Network, slot: Slot, owned: Option<BorrowedFd<'_>>) -> Result<Vec<OwnedFd>> {
        network
            .enter_guest(SlotLink::of(Some(Kernel::Gvisor), slot), owned)
            .map(|()| Vec::new())
            .step("connect the sandbox's network")
    }

    fn underlay(&self) -> Option<FillUnderlay> {
        Some(add_preload)
    }

    fn build_root(&self, guest: OwnedFd) -> Result<(OwnedFd, &'static str)> {
        let root = jail::create(&self.kit)?;
        // The kernel lets `runsc` mount a procfs only if its namespace has one that is not masked, as `/proc`
        // is. No path need lead to it, so the next step covers it; and all of `runsc`'s are then read-only too.
        mount_on_new(mounts::create("proc", &[], INERT | READ_ONLY)?, &root, "run/proc")?;
        let guest_root = jail::complete(&root, &guest)?;
        // The monitor puts the agent's executable here, so that neither it nor its mount point is on the disk.
        mounts::attach(mounts::create("tmpfs", &["mode=755"], NO_SETUID | NO_DEVICES)?, &guest, "dev")?;
        Ok((root, guest_root))
    }

    /// Debian 13's `runsc` takes any network namespace that has `rmem_default` for the host's, though newer
    /// kernels show it in all. Each namespace has its own directory.
    fn finish_network(&self) -> Result<()> {
        mounts::hide("/proc/sys/net/core", mounts::EMPTY_DIRECTORY)
    }

    fn invocation(&self, StartFacts { limits, drives, sensors, restores, .. }: StartFacts<'_>) -> Invocation {
        let machine =
            MonitorSpec::Gvisor { limits, setuid: self.setuid, restore: restores.then_some(self.saved_kit) };
        Invocation::Monitor { machine, sensors, drives: drives.to_vec() }
    }

    fn diagnose(&self) -> Result<String> {
        let kit = CheckedKit::open(&self.kit)?;
        let output = Command::new(kit.path().join("usr/bin/runsc")).arg("--version").env_clear().output();
        let output = output.step("run the kit's runsc")?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let version = printed.lines().find_map(|line| line.strip_prefix("runsc version "));
        let version = version.ok_or_else(|| other("the kit's runsc does not give its version"))?;
        let today = Offset::UTC.to_datetime(Timestamp::now()).date();
        Ok(format!("installed: {version}, {}", age(version, today)))
    }
}

/// Each of the guest's processes is a few threads on the host. The memory is for gVisor itself, its
/// page tables, and what a guest can take before its agent has ended the largest process.
pub fn host_limits(guest: Limits) -> Limits {
    Limits {
        memory_bytes: guest.memory_bytes.saturating_add(320 * MIB + guest.memory_bytes / 32),
        processes: guest.processes.saturating_mul(4).saturating_add(256),
        ..guest
    }
}

fn add_preload(layer: &OwnedFd) -> Result<()> {
    make_file(layer, GVISOR_PRELOAD_PATH.trim_start_matches('/'), GVISOR_PRELOAD)?;
    make_file(layer, "etc/ld.so.preload", format!("{GVISOR_PRELOAD_PATH}\n")).map(drop)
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
}
