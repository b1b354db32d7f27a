//! The requests that start something in a slot: a sandbox, a standby or a tool.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use forkyard_protocol::Slot;
use forkyard_protocol::agent::Invocation;
use forkyard_protocol::keeper::{Launch, Limits, Replica, Tool, VolumeKind};
use forkyard_protocol::storage::PoolKind;

use super::RequestHandler;
use crate::container::standby;
use crate::engines::HostEngine;
use crate::error::{ErrorContext, Result};
use crate::host::{self, MIB};
use crate::plan::{GuestFiles, LaunchPlan, SandboxRoot, SlotJob};
use crate::seccomp::Profile;
use crate::slots::{self, LockedSlot};
use crate::views::Views;
use crate::volumes;

const TOOL_LIMITS: Limits = Limits { vcpus: 2, memory_bytes: 512 * MIB, processes: 16 };

impl RequestHandler {
    pub(super) fn start_standby(&self, slot: Slot, limits: Limits) -> Result<()> {
        host::ensure_memory()?;
        let engine = self.engines.open(None)?;
        self.lock(slot)?.occupy(|locked| {
            let (listener, handover) = (locked.listen()?, locked.listen_as_standby()?);
            self.serve(locked, limits, engine.as_ref(), &[listener], SandboxRoot::Standby(handover.as_fd()))
        })
    }

    pub(super) fn launch(&self, launch: &Launch) -> Result<OwnedFd> {
        let &Launch {
            slot,
            kernel,
            ref image,
            ref disk,
            ref from,
            quota,
            limits,
            ref mounts,
            tenant,
            restores,
        } = launch;
        let engine = self.engines.open(kernel)?;
        let files = GuestFiles {
            image: volumes::find_image(image)?,
            disk: volumes::path(VolumeKind::Disk, disk),
            make_disk: &|| self.volumes.create_disk(disk, from.as_ref()),
            drives: mounts,
            pool: self.volumes.pool_of_kind(PoolKind::Disks),
            disk_size: self.ceilings.disk_bytes,
            disk_quota: quota,
            restores,
        };
        self.volumes.admit(VolumeKind::Disk)?;
        mounts.iter().try_for_each(|mount| self.volumes.limit_drive(mount))?;
        // No command runs before the server has the stream.
        let finish = |stream| {
            volumes::limit_disk(disk, quota)?;
            let drives = mounts.iter().filter(|mount| mount.quota.is_some());
            let written = drives.map(|mount| (VolumeKind::Drive, mount.drive.clone()));
            let written = written.chain([(VolumeKind::Disk, disk.clone())]).collect();
            tenant.map_or(Ok(()), |tenant| self.volumes.assign(tenant, written, false)).map(|()| stream)
        };

        let locked = self.lock(slot)?;
        let confinement = engine.confinement();
        let fits = || {
            kernel.is_none()
                && files.filter(confinement.filter) == Profile::Sandbox
                && self.launcher.is_confined(locked.group, &confinement)
        };
        if let Some(handover) = locked.claim_standby(fits)? {
            let taken = standby::take_over(locked.group, self.claim.block.slot(slot), &files, handover);
            return locked.or_halt(taken.and_then(|()| slots::connect(slot)).and_then(finish));
        }
        locked.occupy(|locked| {
            let mut listeners = vec![locked.listen()?];
            listeners.extend(engine.saves_memory().then(|| locked.listen_for_control()).transpose()?);
            // Starting may leave this process in the guest's network, where the socket would be listed.
            let stream = slots::connect(slot)?;
            self.serve(locked, limits, engine.as_ref(), &listeners, SandboxRoot::Files(&files))?;
            finish(stream)
        })
    }

    pub(super) fn run_tool(&self, slot: Slot, tool: &Tool) -> Result<OwnedFd> {
        let (invocation, volume, image) = match tool {
            Tool::Unpack { image } => (Invocation::Unpack, volumes::find(VolumeKind::Image, image)?, None),
            Tool::Replay { replica, volume, quota } => {
                let image = if let Replica::Disk { image, .. } = replica {
                    Some(volumes::find_image(image)?)
                } else {
                    None
                };
                (Invocation::Replay, self.volumes.create_replica(replica, volume, *quota)?, image)
            }
            Tool::SendMemory { snapshot } => {
                (Invocation::SendMemory, volumes::memory_directory(VolumeKind::Snapshot, snapshot)?, None)
            }
            Tool::ReceiveMemory { disk } => {
                (Invocation::ReceiveMemory, volumes::memory_directory(VolumeKind::Disk, disk)?, None)
            }
            Tool::Browse { view } => return self.inspect(slot, &Views::one(view)?),
            Tool::Compare { before, after } => return self.inspect(slot, &Views::two(before, after)?),
        };
        let (ours, theirs) = UnixStream::pair().step("make the tool's stream")?;
        let job = SlotJob::Fill { invocation, volume, image, stream: theirs.as_fd() };
        self.lock(slot)?.occupy(|locked| self.start(locked, TOOL_LIMITS, job))?;
        Ok(ours.into())
    }

    fn inspect(&self, slot: Slot, views: &Views) -> Result<OwnedFd> {
        host::ensure_memory()?;
        let (ours, theirs) = UnixStream::pair().step("make the tool's stream")?;
        self.lock(slot)?.occupy(|locked| {
            self.start(locked, TOOL_LIMITS, SlotJob::Inspect { views, stream: theirs.as_fd() })?;
            views.start_sending(locked.group)
        })?;
        Ok(ours.into())
    }

    fn serve(
        &self,
        locked: &LockedSlot<'_>,
        limits: Limits,
        engine: &dyn HostEngine,
        listeners: &[UnixListener],
        root: SandboxRoot<'_>,
    ) -> Result<()> {
        let forecast = self.forecasts.borrow().lend(locked.group.slot)?;
        let (forecast, network) = (forecast.as_fd(), &self.network);
        self.start(locked, limits, SlotJob::Serve { root, forecast, network, listeners, engine })
    }

    fn start(&self, locked: &LockedSlot<'_>, limits: Limits, job: SlotJob<'_>) -> Result<()> {
        let (slot, group) = (locked.group.slot, locked.group);
        self.launcher.start(&LaunchPlan { slot, ids: self.claim.block.slot(slot), group, limits, job })
    }
}
