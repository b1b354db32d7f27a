//! A guest's user namespace, and its cgroup namespace.
//!
//! Id-mapped mounts need the user namespace before PID 1 can enter it, and only a process can make
//! one. So a helper makes both and exits. It runs in the slot's own cgroup, which so becomes the root
//! that the guest sees, with both `agent` and `work` beneath it as `nsdelegate` requires.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use forkyard_linux::process::{self, Child, ForkOptions};
use forkyard_protocol::datagram;
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use crate::cgroup::SlotPlace;
use crate::error::{ErrorContext, Result};
use crate::ids::{self, RANGE_SIZE};
use crate::plan::LaunchPlan;
use crate::{host, report};

pub struct GuestNamespaces {
    users: File,
    cgroups: File,
    /// Only for a job that [owns its network](crate::engines::Confinement::owns_network).
    network: Option<File>,
}

impl GuestNamespaces {
    /// Does `meanwhile` while the helper works.
    pub fn create(plan: &LaunchPlan<'_>, meanwhile: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (ours, theirs) = datagram::pair().step("make a socket")?;
        let options = ForkOptions { closed: Some(ours.as_fd()), ..ForkOptions::default() };
        let helper = plan.group.fork(SlotPlace::Slot, options, move |placed| {
            report::send(&theirs, &placed.and_then(|()| unshare(plan)));
            // However this wait ends, the parent needs the helper no longer.
            let _ = datagram::receive(&theirs);
        })?;
        meanwhile()?;
        report::receive(&ours, "the namespace helper")?;
        let namespaces = Self::adopt(&helper, plan)?;
        // So that it is never taken for the slot's PID 1.
        drop(ours);
        helper.reap().map(|()| namespaces).step("wait for the namespace helper")
    }

    pub fn id_mapping(&self) -> BorrowedFd<'_> {
        self.users.as_fd()
    }

    pub fn network(&self) -> Option<BorrowedFd<'_>> {
        self.network.as_ref().map(AsFd::as_fd)
    }

    /// Becomes the guest's root, giving up every capability on the host.
    pub fn enter(&self) -> Result<()> {
        move_into_link_name_space(self.cgroups.as_fd(), Some(LinkNameSpaceType::ControlGroup))
            .step("enter the cgroup namespace")?;
        move_into_link_name_space(self.users.as_fd(), Some(LinkNameSpaceType::User))
            .step("enter the user namespace")?;
        ids::assume(0)
    }

    fn adopt(helper: &Child, plan: &LaunchPlan<'_>) -> Result<Self> {
        let directory = format!("/proc/{}", helper.pid.as_raw_pid());
        for map in ["uid_map", "gid_map"] {
            host::set(format!("{directory}/{map}"), format_args!("0 {} {RANGE_SIZE}", plan.ids.root))?;
        }
        let open = |kind| {
            File::open(format!("{directory}/ns/{kind}")).step(format_args!("open the {kind} namespace"))
        };
        let network = plan.confinement().owns_network.then(|| open("net")).transpose()?;
        Ok(Self { users: open("user")?, cgroups: open("cgroup")?, network })
    }
}

fn unshare(plan: &LaunchPlan<'_>) -> Result<()> {
    process::unshare(UnshareFlags::NEWCGROUP).step("make a cgroup namespace")?;
    ids::assume_with_capabilities(plan.ids.owner)?;
    process::unshare(UnshareFlags::NEWUSER).step("make a user namespace")?;
    if plan.confinement().owns_network {
        process::unshare(UnshareFlags::NEWNET).step("make a network namespace")?;
    }
    // This is the new namespace's own setting. It stands behind the seccomp filter.
    host::set("/proc/sys/user/max_user_namespaces", plan.confinement().user_namespaces)
}
