//! What the keeper holds, and what it does for each request.

mod launch;
mod memory;

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;

use forkyard_protocol::Slot;

use forkyard_protocol::keeper::{Reply, Request, VolumeKind};
use forkyard_protocol::sharing::Tenant;
use forkyard_protocol::storage::{AccountRequest, Writable};

use crate::ceilings::Ceilings;
use crate::claim::HostClaim;
use crate::config::KeeperConfig;
use crate::container::ContainerLauncher;
use crate::engines::Engines;
use crate::error::{Error, ErrorContext, Result, after_undoing, other};
use crate::executable::AgentFiles;
use crate::forecasts::Forecasts;
use crate::host;
use crate::network::Network;

use crate::sharing::Sharing;
use crate::slots::{self, LockedSlot};
use crate::unmounts::{self, Unmounts};

use crate::volumes::{self, Volumes};

pub struct RequestHandler {
    claim: HostClaim,
    network: Network,
    pub volumes: Volumes,
    launcher: ContainerLauncher,
    engines: Engines,
    /// Used only by the keeper's main process.
    pub sharing: RefCell<Sharing>,
    forecasts: RefCell<Forecasts>,
    ceilings: Ceilings,
    pub unmounts: Rc<Unmounts>,
}

pub struct HandlerAnswer {
    pub reply: Reply,
    pub descriptors: Vec<OwnedFd>,
    /// Closed only once the answer has been sent, since that can take long.
    _root: Option<OwnedFd>,
}

impl From<Reply> for HandlerAnswer {
    fn from(reply: Reply) -> Self {
        Self { reply, descriptors: Vec::new(), _root: None }
    }
}

impl HandlerAnswer {
    fn handing(descriptors: impl IntoIterator<Item = OwnedFd>) -> Self {
        Self { descriptors: descriptors.into_iter().collect(), ..Reply::Done.into() }
    }
}

impl RequestHandler {
    /// Finds or makes all that the keeper holds.
    ///
    /// A failure gives back what no sandbox is using, since `Release` needs a keeper that can start.
    pub fn open(config: &KeeperConfig, agent: AgentFiles, home: &Path) -> Result<Self> {
        let claim = HostClaim::take()?;
        // The gateway is pinned in the host's mount namespace, to outlast this process.
        let network =
            claim.cgroups.prepare().and_then(|()| Network::open(home).step("open the gateway's network"));
        let network = match network {
            Ok(network) => network,
            Err(error) => return Err(abandon(claim, None, error)),
        };
        let rest = || {
            host::hide_mounts()?;
            slots::prepare()?;

            let volumes = Volumes::open(config.host_reserve)?;
            let unmounts = Rc::new(Unmounts::new()?);
            let sharing = RefCell::new(Sharing::open(&claim, &volumes.devices(), Rc::clone(&unmounts))?);
            let forecasts = RefCell::new(Forecasts::open(claim.block)?);
            Ok((
                volumes,
                sharing,
                forecasts,
                ContainerLauncher::new(agent, claim.cgroups.layout()?)?,
                unmounts,
            ))
        };
        match rest() {
            Ok((volumes, sharing, forecasts, launcher, unmounts)) => {
                let (engines, ceilings) = (config.engines.clone(), config.ceilings);
                Ok(Self {
                    claim,
                    network,
                    volumes,
                    launcher,
                    sharing,
                    forecasts,
                    engines,
                    ceilings,
                    unmounts,
                })
            }
            Err(error) => Err(abandon(claim, Some(network), error)),
        }
    }

    /// Whether a request only touches a few of the kernel's files, and so takes less time than a fork.
    pub fn is_instant(request: &Request) -> bool {
        matches!(request, Request::Admit { .. } | Request::FindEngine { .. } | Request::MeasureMemory)
            || matches!(request, Request::Assign { .. } | Request::FindEviction { .. })
            || matches!(request, Request::Wake { .. } | Request::AdmitMemory { .. })
            || matches!(
                request,
                Request::Accounts(AccountRequest::Read { .. } | AccountRequest::Forecast { .. })
            )
    }

    /// Serves one request: in a process of its own, unless it [is instant](Self::is_instant).
    pub fn handle(&self, mut request: Request) -> Result<HandlerAnswer> {
        self.ceilings.apply(&mut request)?;
        let done = |()| HandlerAnswer::from(Reply::Done);
        let volumes = &self.volumes;
        Ok(match request {
            Request::OpenGateway => {
                HandlerAnswer::handing(self.network.open_gateway().step("open the gateway")?)
            }
            Request::ListSlots => {
                Reply::Slots { taken: self.claim.cgroups.slots()?, epoch: self.claim.cgroups.name() }.into()
            }
            Request::ListVolumes { kind, after, filter } => {
                Reply::Volumes(volumes::list(kind, after.as_ref(), filter)?).into()
            }
            Request::SetAside { kind, id, aside } => volumes::set_aside(kind, &id, aside).map(done)?,
            Request::ReadStamp { pool } => Reply::Stamp(volumes::read_stamp(pool)?).into(),
            Request::WriteStamp { pool, stamp } => volumes::write_stamp(pool, stamp).map(done)?,
            Request::CreateImage { image, quota } => volumes.create_image(&image, quota).map(done)?,
            Request::SealImage { image } => volumes::seal_image(&image).map(done)?,

            Request::Snapshot { disk, snapshot, freeze: None } => {
                Reply::Snapshot { written: volumes.last_snapshot(&disk, &snapshot)? }.into()
            }
            Request::Snapshot { disk, snapshot, freeze } => {
                Reply::Snapshot { written: self.while_frozen(freeze, || volumes.snapshot(&disk, &snapshot))? }
                    .into()
            }
            Request::CreateDrive { drive, from, freeze } => {
                // Making room can take long, so it comes before a writer is frozen.
                volumes.admit(VolumeKind::Drive)?;
                Reply::Snapshot {
                    written: self.while_frozen(freeze, || volumes.create_drive(&drive, from.as_ref()))?,
                }
                .into()
            }
            Request::FlushDrive { drive } => Reply::Snapshot { written: volumes.flush_drive(&drive)? }.into(),
            Request::OpenVersion { drive, version } => {
                volumes.open_version(&drive, version.as_ref()).map(done)?
            }
            Request::TakeVersion { drive, version, freeze } => {
                let is_last = freeze.is_none();
                self.while_frozen(freeze, || volumes.take_version(&drive, &version, is_last)).map(done)?
            }
            Request::MeasurePool { pool } => Reply::Space(volumes.pool_of_kind(pool).space()?).into(),
            Request::Accounts(AccountRequest::Forecast { rooms }) => {
                let sharing = self.sharing.borrow();
                self.forecasts
                    .borrow_mut()
                    .update(volumes::bounded(rooms)?, sharing.assignments())
                    .map(done)?
            }
            Request::Accounts(request) => volumes.serve_accounts(request)?.into(),
            Request::ShrinkPool { pool } => Reply::Returned(volumes.pool_of_kind(pool).shrink()?).into(),
            Request::Measure { kind, id } => Reply::Size(volumes::measure(kind, &id)?).into(),
            Request::Delete { kind, id } => volumes::delete(kind, &id).map(done)?,
            Request::FindEngine { kernel } => self.engines.open(Some(kernel)).map(drop).map(done)?,
            Request::Standby { slot, limits } => self.start_standby(slot, limits).map(done)?,
            Request::Launch(launch) => HandlerAnswer::handing([self.launch(&launch)?]),
            Request::Admit { slot, tenant } => {
                volumes.admit_at_once()?;
                self.assign(slot, tenant, true)?;
                Reply::Usage(self.claim.cgroups.slot(slot).usage()?).into()
            }
            Request::Assign { slot, tenant, is_extra } => self.assign(slot, tenant, is_extra).map(done)?,
            Request::MeasureMemory => Reply::Memory(self.sharing.borrow().memory()).into(),
            Request::FindEviction { slot } => Reply::Eviction(self.sharing.borrow().eviction(slot)).into(),
            Request::RunTool { slot, tool } => HandlerAnswer::handing([self.run_tool(slot, &tool)?]),
            Request::Connect { slot } => HandlerAnswer::handing([slots::connect(slot)?]),
            Request::Gauge { slot, disk } => Reply::Gauges(
                self.claim.cgroups.slot(slot).load()?,
                volumes.quota_use(&Writable::Disk(disk))?,
            )
            .into(),
            Request::CountMemoryKills { slot } => {
                Reply::Count(self.claim.cgroups.slot(slot).memory_kills()?).into()
            }
            Request::Pause { slot } => slots::pause(self.claim.cgroups.slot(slot)).map(done)?,
            Request::Wake { slot } => {
                if slots::try_wake(self.claim.cgroups.slot(slot))? { Reply::Done } else { Reply::Busy }.into()
            }
            Request::SwapOut { slot } => slots::swap_out(self.claim.cgroups.slot(slot)).map(done)?,
            Request::Memory { slot, request } => self.serve_memory(slot, request)?,
            Request::AdmitMemory { tenant, bytes } => {
                self.sharing.borrow_mut().admit_memory(tenant, bytes).map(done)?
            }
            Request::Halt { slot } => {
                let locked = self.lock(slot)?;
                let root = unmounts::hold_root(locked.group.processes().unwrap_or_default());
                let usage = locked.halt()?;
                HandlerAnswer {
                    _root: root.and_then(|root| self.unmounts.defer(root)),
                    ..Reply::Usage(usage).into()
                }
            }
            Request::Release => return Err(other("only the keeper itself can release the host")),
        })
    }

    /// For a slot whose snapshot has been given up.
    pub fn thaw(&self, slot: Slot) -> Result<()> {
        self.claim.cgroups.slot(slot).thaw()
    }

    /// Gives everything back, users before what they use. After a failure a new keeper can try again.
    pub fn release(self) -> Result<()> {
        for slot in self.claim.cgroups.slots()? {
            self.lock(slot)?.halt()?;
        }
        self.unmounts.finish()?;
        // Stopping a systemd unit means waiting for a child.
        forkyard_linux::signal::reap_automatically(false).step("restore SIGCHLD")?;
        self.network.release().step("release the gateway's network")?;
        self.forecasts.borrow().remove()?;
        self.claim.release()?;
        self.volumes.close()
    }

    fn assign(&self, slot: Slot, tenant: Tenant, is_extra: bool) -> Result<()> {
        self.sharing.borrow_mut().assign(slot, tenant, is_extra)?;
        self.forecasts.borrow().publish(slot, tenant)
    }

    fn while_frozen<T>(&self, slot: Option<Slot>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match slot {
            Some(slot) => slots::while_frozen(self.claim.cgroups.slot(slot), work),
            None => work(),
        }
    }

    fn lock(&self, slot: Slot) -> Result<LockedSlot<'_>> {
        LockedSlot::new(self.claim.cgroups.slot(slot))
    }
}

fn abandon(claim: HostClaim, network: Option<Network>, error: Error) -> Error {
    let undo = || {
        if claim.cgroups.have_sandboxes()? {
            return Ok(());
        }
        network.as_ref().map_or(Ok(()), Network::release).step("release the gateway's network")?;
        claim.release()
    };
    after_undoing(error, undo())
}
