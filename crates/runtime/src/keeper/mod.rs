//! The server's end of the keeper's socket.

mod accounts;
mod drives;
mod slot;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use forkyard_common::{During, Error, Result, clock, log_failure, refuse};
use forkyard_model::{ApiError, Code, ProjectId};
use forkyard_protocol::engine::Kernel;
use forkyard_protocol::keeper::{
    DiskUse, FailureKind, Filter, KeeperFailure, Launch, Limits, Load, MAX_REQUESTS_AT_ONCE, Reply, Request,
    SlotUsage, Tool, VOLUMES_PER_PAGE, VolumeId, VolumeKind,
};
use forkyard_protocol::sharing::{Eviction, HostMemory, Tenant};
use forkyard_protocol::storage::{PoolKind, PoolSpace, Stamp};
use forkyard_protocol::{Slot, datagram};
use forkyard_store::{Batch, Durability, Store};
use tokio::io::Interest;
use tokio::net::{UnixDatagram, UnixStream};
use tokio::sync::Semaphore;
use tracing::{Instrument, Span};

use self::accounts::Accounts;
use self::drives::DriveRequests;
use self::slot::SlotRequests;

/// How much longer than the keeper the server waits, for a process that the kernel will not let die.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct KeeperClient {
    socket: UnixDatagram,
    /// Each request is a root process on the host, so a burst queues here.
    requests: Semaphore,
    urgent: Semaphore,
    /// A single server's.
    records: OnceLock<Store>,
}

type KeeperAnswer = Result<(Reply, Vec<OwnedFd>), KeeperFailure>;

/// The volume that an image's, a session's or a snapshot's id names.
pub fn volume(id: impl AsRef<str>) -> VolumeId {
    id.as_ref().to_owned().try_into().expect("every id is a valid volume id")
}

/// The number by which the keeper knows a project. Pools keep it, so it must never change.
pub fn tenant(project: &ProjectId) -> Tenant {
    let hash = digest(&SHA256, project.as_ref().as_bytes());
    Tenant(hash.as_ref().iter().take(6).fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

impl KeeperClient {
    pub fn new(socket: OwnedFd) -> Result<Self> {
        let socket = register(socket).during("reach the keeper")?;
        let [requests, urgent] = [MAX_REQUESTS_AT_ONCE; 2].map(Semaphore::new);
        Ok(Self { socket, requests, urgent, records: OnceLock::new() })
    }

    /// From now on, a volume is on record as unclaimed before it is made. So the sweep can tell one that a
    /// crash has left from one whose record has been lost.
    pub fn announce_volumes_in(&self, records: Store) {
        self.records.get_or_init(|| records);
    }

    /// The same for a volume whose record the batch removes.
    pub fn unclaim(&self, batch: Batch, volume: &VolumeId) -> Batch {
        if self.records.get().is_some() { batch.unclaim(volume, clock::now()) } else { batch }
    }

    /// Resolves when the keeper has gone. It sends nothing on this socket, so readable means closed.
    pub async fn closed(&self) {
        let _ = self.socket.readable().await;
    }

    pub async fn open_gateway(&self) -> Result<[OwnedFd; 2]> {
        let (_, descriptors) = self.ask("open the gateway", Request::OpenGateway).await?;
        descriptors.try_into().or_else(|_| unexpected())
    }

    /// The slots that are taken, and the epoch.
    pub async fn slots(&self) -> Result<(Vec<Slot>, String)> {
        match self.ask("list the slots", Request::ListSlots).await? {
            (Reply::Slots { taken, epoch }, _) => Ok((taken, epoch)),
            _ => unexpected(),
        }
    }

    pub async fn volumes(&self, kind: VolumeKind, filter: Filter) -> Result<Vec<VolumeId>> {
        let mut all: Vec<VolumeId> = Vec::new();
        loop {
            let request = Request::ListVolumes { kind, after: all.last().cloned(), filter };
            let (Reply::Volumes(page), _) = self.ask("list the volumes", request).await? else {
                return unexpected();
            };
            let last = page.len() < VOLUMES_PER_PAGE;
            all.extend(page);
            if last {
                return Ok(all);
            }
        }
    }

    /// Says whether there is such a volume.
    pub async fn set_aside(&self, kind: VolumeKind, id: VolumeId, aside: bool) -> Result<bool> {
        Ok(self.ask_if_present("set a volume aside", Request::SetAside { kind, id, aside }).await?.is_some())
    }

    pub async fn read_stamp(&self, pool: PoolKind) -> Result<Option<Stamp>> {
        match self.ask("read a pool's stamp", Request::ReadStamp { pool }).await? {
            (Reply::Stamp(stamp), _) => Ok(stamp),
            _ => unexpected(),
        }
    }

    pub async fn write_stamp(&self, pool: PoolKind, stamp: Stamp) -> Result<()> {
        self.ask("stamp a pool", Request::WriteStamp { pool, stamp }).await.map(drop)
    }

    pub async fn create_image(&self, image: VolumeId, quota: u64) -> Result<()> {
        self.ask("create the image", Request::CreateImage { image, quota }).await.map(drop)
    }

    pub async fn seal_image(&self, image: VolumeId) -> Result<()> {
        self.ask("seal the image", Request::SealImage { image }).await.map(drop)
    }

    /// Says how much the disk's session wrote, or `None` if there is no such disk.
    pub async fn snapshot(
        &self,
        disk: VolumeId,
        snapshot: VolumeId,
        freeze: Option<Slot>,
    ) -> Result<Option<u64>> {
        match self.ask_if_present("take the snapshot", Request::Snapshot { disk, snapshot, freeze }).await? {
            Some((Reply::Snapshot { written }, _)) => Ok(Some(written)),
            Some(_) => unexpected(),
            None => Ok(None),
        }
    }

    pub async fn measure_pool(&self, pool: PoolKind) -> Result<PoolSpace> {
        match self.ask("measure the pool", Request::MeasurePool { pool }).await? {
            (Reply::Space(space), _) => Ok(space),
            _ => unexpected(),
        }
    }

    pub fn accounts(&self) -> Accounts<'_> {
        Accounts(self)
    }

    pub fn drives(&self) -> DriveRequests<'_> {
        DriveRequests(self)
    }

    pub fn slot(&self, slot: Slot) -> SlotRequests<'_> {
        SlotRequests(self, slot)
    }

    /// Refuses unless the project's share of the host's memory has room for that much more.
    pub async fn admit_memory(&self, project: &ProjectId, bytes: u64) -> Result<()> {
        self.ask(
            "find room for a copy of the memory",
            Request::AdmitMemory { tenant: tenant(project), bytes },
        )
        .await
        .map(drop)
    }

    pub async fn measure_memory(&self) -> Result<HostMemory> {
        match self.ask("measure the host's memory", Request::MeasureMemory).await? {
            (Reply::Memory(memory), _) => Ok(memory),
            _ => unexpected(),
        }
    }

    pub async fn shrink_pool(&self, pool: PoolKind) -> Result<u64> {
        match self.ask("shrink the pool", Request::ShrinkPool { pool }).await? {
            (Reply::Returned(bytes), _) => Ok(bytes),
            _ => unexpected(),
        }
    }

    pub async fn measure(&self, kind: VolumeKind, id: VolumeId) -> Result<u64> {
        match self.ask("measure a volume", Request::Measure { kind, id }).await? {
            (Reply::Size(bytes), _) => Ok(bytes),
            _ => unexpected(),
        }
    }

    pub async fn delete(&self, kind: VolumeKind, id: VolumeId) -> Result<()> {
        self.ask("delete a volume", Request::Delete { kind, id }).await.map(drop)
    }

    /// `field` is where the caller named the engine.
    pub async fn find_engine(&self, field: &str, kernel: Kernel) -> Result<()> {
        let answer = self.exchange("find the engine", &Request::FindEngine { kernel }).await?;
        answer.map(drop).map_err(|failure| ApiError::unsupported(field, failure).into())
    }

    pub async fn start_standby(&self, slot: Slot, limits: Limits) -> Result<()> {
        self.ask("start a standby", Request::Standby { slot, limits }).await.map(drop)
    }

    pub async fn launch(&self, launch: Launch) -> Result<UnixStream> {
        self.start("start the sandbox", Request::Launch(launch)).await
    }

    /// Gives a project a prepared sandbox, if there is room for a new one, and says what it has used so far.
    pub async fn admit(&self, slot: Slot, project: &ProjectId) -> Result<SlotUsage> {
        usage(self.ask("take a prepared sandbox", Request::Admit { slot, tenant: tenant(project) }).await?.0)
    }

    /// Refuses an extra sandbox whose project has had its share of the host's memory or process ids.
    pub async fn assign(&self, slot: Slot, project: &ProjectId, is_extra: bool) -> Result<()> {
        let request = Request::Assign { slot, tenant: tenant(project), is_extra };
        match self.ask("start the sandbox", request).await {
            Err(refusal @ Error::Refused(_)) => Err(refusal),
            // A fault must not cost a running sandbox its life.
            assigned => {
                log_failure(assigned);
                Ok(())
            }
        }
    }

    pub async fn eviction(&self, slot: Slot) -> Result<Option<Eviction>> {
        match self.ask("ask why a sandbox ended", Request::FindEviction { slot }).await? {
            (Reply::Eviction(eviction), _) => Ok(eviction),
            _ => unexpected(),
        }
    }

    pub async fn run_tool(&self, slot: Slot, tool: Tool) -> Result<UnixStream> {
        self.start("start a tool sandbox", Request::RunTool { slot, tool }).await
    }

    /// Dials the slot's agent, if it is alive.
    pub async fn connect(&self, slot: Slot) -> Result<Option<UnixStream>> {
        let answer = self.ask_if_present("reach the sandbox", Request::Connect { slot }).await?;
        answer.map(|(_, descriptors)| stream(descriptors)).transpose()
    }

    pub async fn gauge(&self, slot: Slot, disk: VolumeId) -> Result<(Load, DiskUse)> {
        match self.ask("read the sandbox's gauges", Request::Gauge { slot, disk }).await? {
            (Reply::Gauges(load, disk), _) => Ok((load, disk)),
            _ => unexpected(),
        }
    }

    pub async fn memory_kills(&self, slot: Slot) -> Result<u64> {
        match self.ask("count the kills for memory", Request::CountMemoryKills { slot }).await? {
            (Reply::Count(kills), _) => Ok(kills),
            _ => unexpected(),
        }
    }

    pub async fn halt(&self, slot: Slot) -> Result<SlotUsage> {
        usage(self.ask("halt the sandbox", Request::Halt { slot }).await?.0)
    }

    pub async fn release(&self) -> Result<()> {
        self.ask("release the host's resources", Request::Release).await?;
        self.closed().await;
        Ok(())
    }

    async fn start(&self, action: &'static str, request: Request) -> Result<UnixStream> {
        match self.exchange(action, &request).await? {
            Err(KeeperFailure { kind: FailureKind::Missing, message }) => {
                let advice = "If that is an image, importing or pulling it again restores it";
                refuse(Code::Conflict, format_args!("Could not {action}: {message} in the pools. {advice}."))
            }
            answer => stream(answer.map_err(|failure| failed(action, failure))?.1),
        }
    }

    async fn ask(&self, action: &'static str, request: Request) -> Result<(Reply, Vec<OwnedFd>)> {
        self.exchange(action, &request).await?.map_err(|failure| failed(action, failure))
    }

    async fn ask_if_present(
        &self,
        action: &'static str,
        request: Request,
    ) -> Result<Option<(Reply, Vec<OwnedFd>)>> {
        match self.exchange(action, &request).await? {
            Err(KeeperFailure { kind: FailureKind::Missing, .. }) => Ok(None),
            answer => answer.map(Some).map_err(|failure| failed(action, failure)),
        }
    }

    async fn exchange(&self, action: &'static str, request: &Request) -> Result<KeeperAnswer> {
        // Work that no request asked for, such as sampling, begins no trace.
        let span = Span::current()
            .id()
            .map_or_else(Span::none, |_| tracing::info_span!("keeper", otel.name = action));
        if let Some(records) = self.records.get()
            && let Request::CreateImage { image: id, .. }
            | Request::Snapshot { snapshot: id, .. }
            | Request::CreateDrive { drive: id, .. } = request
        {
            // Without it, a crash would at worst leave the volume to be set aside.
            let announced = records.commit(Batch::new().unclaim(id, clock::now()), Durability::Process).await;
            log_failure(announced.during("announce a volume"));
        }
        self.round_trip(request).instrument(span).await.during(action)
    }

    async fn round_trip(&self, request: &Request) -> io::Result<KeeperAnswer> {
        let lane = if request.is_urgent() { &self.urgent } else { &self.requests };
        let _turn = lane.acquire().await.map_err(io::Error::other)?;
        let exchange = async {
            let (ours, theirs) = datagram::pair()?;
            let send = || datagram::send(&self.socket, request, &[theirs.as_fd()]);
            self.socket.async_io(Interest::WRITABLE, send).await?;
            drop(theirs);
            let ours = register(ours)?;
            ours.async_io(Interest::READABLE, || datagram::receive(&ours)).await
        };
        let received = tokio::time::timeout(request.timeout() + TIMEOUT_MARGIN, exchange).await??;
        let datagram = received.ok_or_else(|| io::Error::other("the keeper did not answer"))?;
        Ok(datagram.decode::<Result<Reply, KeeperFailure>>()?.map(|reply| (reply, datagram.descriptors)))
    }
}

/// The socket is `SOCK_SEQPACKET`, for which tokio has no type. This one only supplies readiness.
fn register(socket: OwnedFd) -> io::Result<UnixDatagram> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    UnixDatagram::from_std(socket.into())
}

fn stream(mut descriptors: Vec<OwnedFd>) -> Result<UnixStream> {
    let Some(descriptor) = descriptors.pop() else { return unexpected() };
    let stream = std::os::unix::net::UnixStream::from(descriptor);
    stream
        .set_nonblocking(true)
        .and_then(|()| UnixStream::from_std(stream))
        .during("use the sandbox's socket")
}

fn written(reply: Reply) -> Result<u64> {
    if let Reply::Snapshot { written } = reply { Ok(written) } else { unexpected() }
}

fn usage(reply: Reply) -> Result<SlotUsage> {
    if let Reply::Usage(usage) = reply { Ok(usage) } else { unexpected() }
}

fn failed(action: &'static str, failure: KeeperFailure) -> Error {
    match failure.kind {
        FailureKind::NoRoom => {
            Code::NoCapacity.because(format_args!("Could not {action}: {failure}.")).into()
        }
        FailureKind::Invalid => ApiError::invalid("mounts", failure).into(),
        FailureKind::NoEngine => ApiError::unsupported("__engine", failure).into(),
        FailureKind::OverLimit => {
            Code::BadRequest.because(format_args!("Could not {action}: {failure}.")).into()
        }
        FailureKind::Missing | FailureKind::Other => Error::Fault { action, cause: failure.into() },
    }
}

fn unexpected<T>() -> Result<T> {
    Err("its reply does not fit the request").during("understand the keeper")
}
