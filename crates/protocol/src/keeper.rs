//! What the server may ask of the keeper.
//!
//! The server sends a [`Request`] as one [datagram](crate::datagram) on the control socket, with one
//! descriptor: a socket for the answer. The keeper answers there with a `Result<Reply, Failure>`.
//! No request holds a path on the host, and no reply holds a descriptor into the pool.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Slot;
use crate::engine::Kernel;
use crate::inspect::View;
pub use crate::limits::Limits;
use crate::sharing::{Eviction, HostMemory, Tenant};
use crate::storage::{AccountRequest, DriveMount, PoolKind, PoolRoom, PoolSpace, Stamp};
pub use crate::volume::{InvalidVolumeId, VolumeId, VolumeKind};

/// The most requests that are served at once. [Urgent](Request::is_urgent) ones are counted apart.
pub const MAX_REQUESTS_AT_ONCE: usize = 128;
/// The most ids in one [`Reply::Volumes`].
pub const VOLUMES_PER_PAGE: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answers [`Reply::Done`] with the gateway's TUN device and its transparent listener.
    OpenGateway,
    /// Answers [`Reply::Slots`]: every slot that has been launched and not yet halted.
    ListSlots,
    /// Answers [`Reply::Volumes`]: the next ids in order, of those that `filter` lets through.
    ListVolumes { kind: VolumeKind, after: Option<VolumeId>, filter: Filter },
    /// Marks a volume as one for the operator to decide on, or takes the mark away.
    SetAside { kind: VolumeKind, id: VolumeId, aside: bool },
    /// Answers [`Reply::Stamp`].
    ReadStamp { pool: PoolKind },
    /// Replaces a pool's stamp, durably.
    WriteStamp { pool: PoolKind, stamp: Stamp },

    /// Makes an empty, writable image for [`Tool::Unpack`] to fill, up to `quota` bytes.
    CreateImage { image: VolumeId, quota: u64 },
    /// Makes an image read-only and durable.
    SealImage { image: VolumeId },
    /// Takes a durable snapshot of a disk and answers [`Reply::Snapshot`]. Can be repeated.
    /// The processes in the slot `freeze` are held still meanwhile.
    Snapshot { disk: VolumeId, snapshot: VolumeId, freeze: Option<Slot> },
    /// Makes a durable drive, empty or as a copy, and answers [`Reply::Snapshot`] for the source.
    /// The source's writer, in the slot `freeze`, is held still meanwhile.
    CreateDrive { drive: VolumeId, from: Option<VolumeId>, freeze: Option<Slot> },
    /// Makes a drive's files durable, and answers [`Reply::Snapshot`] for it.
    FlushDrive { drive: VolumeId },
    /// Makes a drive from a version, or an empty one.
    OpenVersion { drive: VolumeId, version: Option<VolumeId> },
    /// Takes a durable snapshot of a drive, whose writer in the slot `freeze` is held still meanwhile.
    TakeVersion { drive: VolumeId, version: VolumeId, freeze: Option<Slot> },
    /// Answers [`Reply::Space`].
    MeasurePool { pool: PoolKind },
    /// Concerns the projects' parts of the disks' pool.
    Accounts(AccountRequest),
    /// Gives some of a pool's free space back to the host, and answers [`Reply::Returned`].
    ShrinkPool { pool: PoolKind },
    /// Answers [`Reply::Size`]: how much of the pool a volume that has no writer keeps from being freed.
    Measure { kind: VolumeKind, id: VolumeId },
    /// Deletes a volume. Can be repeated.
    Delete { kind: VolumeKind, id: VolumeId },

    /// Answers [`Reply::Done`], or fails with [`FailureKind::NoEngine`].
    FindEngine { kernel: Kernel },
    /// Starts a container that has no files yet, for a [`Request::Launch`] with the same slot and limits.
    Standby { slot: Slot, limits: Limits },
    /// Makes a disk, starts a sandbox on it, and answers [`Reply::Done`] with a stream connected to its agent.
    /// It takes over the slot's standby, or replaces one that has died or does not fit.
    /// After a failure the slot is the caller's to halt, and the disk to delete.
    Launch(Launch),
    /// Gives the tenant a sandbox that was launched in advance, and answers [`Reply::Usage`].
    /// Fails if a launch, or the assignment after it, might find no room.
    Admit { slot: Slot, tenant: Tenant },
    /// Counts a running slot as the tenant's. If it `is_extra`, this fails with [`FailureKind::NoRoom`]
    /// once the tenant has had its share.
    Assign { slot: Slot, tenant: Tenant, is_extra: bool },
    /// Answers [`Reply::Memory`].
    MeasureMemory,
    /// Answers [`Reply::Eviction`]: why the keeper ended the slot's sandbox, if it did.
    FindEviction { slot: Slot },
    /// Starts a tool sandbox, and answers [`Reply::Done`] with the stream that is its input and output.
    /// The slot stays taken until [`Request::Halt`].
    RunTool { slot: Slot, tool: Tool },
    /// Answers [`Reply::Done`] with a new stream to a running agent, or fails with [`FailureKind::Missing`].
    Connect { slot: Slot },
    /// Answers [`Reply::Gauges`] for a running sandbox.
    Gauge { slot: Slot, disk: VolumeId },
    /// Answers [`Reply::Count`]: the processes of a slot's jail that the host has killed for want of memory.
    CountMemoryKills { slot: Slot },
    /// Freezes a slot until it is woken or halted. Can be repeated.
    Pause { slot: Slot },
    /// Thaws a slot, or answers [`Reply::Busy`] while a snapshot holds it still. Can be repeated.
    Wake { slot: Slot },
    /// Moves a paused slot's memory to the host's swap, if the operator allows that.
    SwapOut { slot: Slot },
    /// Concerns saving and restoring the memory of the gVisor sandbox in a slot.
    Memory { slot: Slot, request: MemoryRequest },
    /// Fails with [`FailureKind::NoRoom`] unless the tenant's share of the host's memory has room for that much more.
    AdmitMemory { tenant: Tenant, bytes: u64 },
    /// Kills everything in a slot, frees it, and answers [`Reply::Usage`]. Can be repeated.
    Halt { slot: Slot },

    /// Halts every slot and gives back all that the keeper holds on the host. The keeper then exits.
    Release,
}

impl Request {
    /// How long the keeper works on this before it gives up.
    pub fn timeout(&self) -> Duration {
        match self {
            // These flush, move or read whole volumes.
            Self::SealImage { .. }
            | Self::Snapshot { .. }
            | Self::CreateDrive { .. }
            | Self::FlushDrive { .. }
            | Self::TakeVersion { .. }
            | Self::Memory { request: MemoryRequest::Store { .. }, .. }
            | Self::ShrinkPool { .. }
            | Self::Measure { .. }
            | Self::Accounts(
                AccountRequest::Assign { with_sources: true, .. } | AccountRequest::MeasureVolume { .. },
            )
            | Self::Release => Duration::from_secs(15 * 60),
            _ => Duration::from_secs(3 * 60),
        }
    }

    /// Whether others' work or the host's room waits on this, so that it must not queue behind the rest.
    pub fn is_urgent(&self) -> bool {
        matches!(
            self,
            Self::Halt { .. }
                | Self::Wake { .. }
                | Self::Accounts(AccountRequest::Read { .. } | AccountRequest::Limit { .. })
        )
    }

    /// The slot that this holds still while it is served.
    pub fn freezes(&self) -> Option<Slot> {
        match self {
            Self::Snapshot { freeze, .. }
            | Self::CreateDrive { freeze, .. }
            | Self::TakeVersion { freeze, .. } => *freeze,
            Self::Pause { slot } => Some(*slot),
            _ => None,
        }
    }
}

/// All but the first come back with a [connection to the monitor](crate::memory).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MemoryRequest {
    /// Lets a sandbox of these limits have `bytes` more, for the copy of its memory. Zero takes the loan back.
    Lend { limits: Limits, bytes: u64 },
    /// Hands the monitor no file. Fails with [`FailureKind::Missing`] if it cannot save memory.
    Connect,
    /// Makes the disk `copy` from `disk`, and hands the monitor a new file there. Answers [`Reply::Snapshot`] for `disk`.
    Store { disk: VolumeId, copy: VolumeId, tenant: Tenant },
    /// Hands the monitor a snapshot's memory.
    Restore { snapshot: VolumeId },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Filter {
    /// Half-made volumes too.
    All,
    /// Those that are read-only, and so whole.
    Sealed,
    SetAside,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub slot: Slot,
    /// Absent for a container.
    pub kernel: Option<Kernel>,
    pub image: VolumeId,
    pub disk: VolumeId,
    /// The snapshot that the disk starts as, unless it starts empty.
    pub from: Option<VolumeId>,
    /// How many bytes may be written to the disk.
    pub quota: u64,
    pub limits: Limits,
    pub mounts: Vec<DriveMount>,
    /// Whose account the disk and the writable drives join. A prepared sandbox has none yet.
    pub tenant: Option<Tenant>,
    /// Whether its guest is to come from saved memory.
    pub restores: bool,
}

/// A job on guest-written data. The data is the tool's whole root, and it has no network.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Tool {
    /// Runs [`Invocation::Unpack`](crate::agent::Invocation::Unpack) on an unsealed image.
    Unpack { image: VolumeId },
    /// Runs [`Invocation::Browse`](crate::agent::Invocation::Browse) on a view.
    Browse { view: View },
    /// Runs [`Invocation::Compare`](crate::agent::Invocation::Compare) on two views.
    Compare { before: View, after: View },
    /// Makes a volume, and runs [`Invocation::Replay`](crate::agent::Invocation::Replay) on it.
    /// The volume is the caller's to seal or delete.
    Replay { replica: Replica, volume: VolumeId, quota: u64 },
    /// Runs [`Invocation::SendMemory`](crate::agent::Invocation::SendMemory) on a snapshot's memory.
    SendMemory { snapshot: VolumeId },
    /// Runs [`Invocation::ReceiveMemory`](crate::agent::Invocation::ReceiveMemory) on a disk that has been replayed.
    ReceiveMemory { disk: VolumeId },
}

/// What layers are applied to. `from` is the snapshot or version that it starts as, unless it starts empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Replica {
    Image,
    Disk { image: VolumeId, from: Option<VolumeId> },
    Drive { from: Option<VolumeId> },
}

impl Replica {
    pub fn kind(&self) -> VolumeKind {
        match self {
            Self::Image => VolumeKind::Image,
            Self::Disk { .. } => VolumeKind::Disk,
            Self::Drive { .. } => VolumeKind::Drive,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Busy,
    /// The epoch is a new one whenever the host has lost, or been given back, all that the keeper held.
    Slots {
        taken: Vec<Slot>,
        epoch: String,
    },
    Volumes(Vec<VolumeId>),
    /// `written` counts the bytes charged to the disk itself, not those it inherited.
    Snapshot {
        written: u64,
    },
    Size(u64),
    Count(u64),
    Usage(SlotUsage),
    Eviction(Option<Eviction>),
    Gauges(Load, DiskUse),
    Quota(DiskUse),
    Memory(HostMemory),
    Space(PoolSpace),
    /// Absent in a pool that has never had one.
    Stamp(Option<Stamp>),
    /// The bytes that are charged to each account or volume that was asked for.
    Accounts(Vec<u64>, PoolRoom),
    /// Bytes. Zero if the pool can shrink no further.
    Returned(u64),
}

/// What a slot used in its whole life, as the host counted it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SlotUsage {
    pub cpu_ms: u64,
}

/// How a slot's commands stand against their limits. Times and peaks are for the slot's whole life.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub cpu_ms: u64,
    pub throttled_ms: u64,
    /// Those that are on a CPU or waiting for one.
    pub runnable_threads: u64,
    /// Without the cached files that the kernel would drop first.
    #[serde(default)]
    pub memory_bytes: u64,
    pub peak_memory_bytes: u64,
    /// Grows whenever the slot's own limit refuses memory, and not when the host does. Some kernels leave it at zero.
    #[serde(default)]
    pub memory_limit_hits: u64,
    /// The same for the limits above that one, up to that of all slots together.
    #[serde(default)]
    pub shared_limit_hits: u64,
    /// The host has no more memory available than a kill here could have freed, and the hits are no proof of a
    /// shortage: version 1 of cgroups also counts those that dropping cached files made good.
    #[serde(default)]
    pub host_in_doubt: bool,
    pub peak_processes: u64,
    pub process_limit: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiskUse {
    /// What counts against the quota, writes that are still in memory included.
    pub used_bytes: u64,
    pub quota_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct KeeperFailure {
    pub kind: FailureKind,
    /// The step that failed and why.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    /// The volume or the running agent does not exist.
    Missing,
    /// The host is short of memory or disk.
    NoRoom,
    /// The guest's files do not allow a mount where it was asked for.
    Invalid,
    /// The engine is not set up on this host.
    NoEngine,
    /// The request asks for more than the operator's settings allow.
    OverLimit,
    Other,
}
