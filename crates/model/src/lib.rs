//! The product's own vocabulary: ids, errors, policies, what a sandbox is asked to be, and a session's states. No I/O.
//!
//! Services speak only these types and the store's records. Times and durations are integer milliseconds.

mod activity;
mod audit;
pub mod check;
mod command;
mod connection;
mod drive;
mod engine;
mod error;
mod event;
mod explain;
pub mod hop;
mod id;
mod image;
mod inspect;
mod key;
mod node;
mod page;
mod path;
pub mod policy;
mod pool;
mod preview;
mod project;
mod reference;
mod sandbox;
mod secret;
mod service;
mod session;
mod snapshot;
mod template;
mod webhook;

pub use activity::{Process, ProcessList, ProcessState, UsageHistory, UsageSample};
pub use audit::{AuditActor, AuditEntry, AuditList, AuditOutcome, AuditQuery};
pub use check::{MAX_JSON_BYTES, check_image_name, check_name};
pub use command::{CommandSpec, EndReason, StdinChunk};
pub use connection::{Connection, ConnectionList, ConnectionQuery, Protocol, Verdict};
pub use drive::{DRIVE_BLOCK_BYTES, DriveFilter, DriveSort, DriveSpec, Mount, MountMode};
pub use engine::Engine;
pub use error::{ApiError, Code};
pub use event::{Event, EventData, EventList, EventPage, EventQuery, EventType};
pub use explain::{
    BundleQuery, Confidence, ExplainQuery, Explanation, Fact, FactSource, FailureCause, FailureClass,
};
pub use id::{
    CommandId, DriveId, ImageId, InvalidId, KeyId, NodeId, ProjectId, RequestId, SandboxId, SessionId,
    SnapshotId, TeamId, WebhookId,
};
pub use image::{AliasRequest, Image, Login, MAX_IMAGE_BYTES, Pull, PullRequest, RegistryLogin};
pub use inspect::{
    Change, ChangeKind, Diff, DiffQuery, Entry, EntryKind, Listing, NamedEntry, Omission, PathQuery,
};
pub use key::{Key, KeyList, KeyRequest, NewKeyReply, Role};
pub use node::{Node, NodeState};
pub use page::{HistoryFilter, PageQuery, Pagination, SortOrder};
pub use path::resolve_path;
pub use policy::{CeilingReply, NetworkPolicy, PolicyRequest};
pub use pool::{PoolStatus, SetAsideVolume, ShrinkReply, Space};
pub use preview::{
    ListeningPort, MAX_PORTS, PREVIEW_ENTRANCE, PortWaitRequest, PreviewLink, PreviewLinkRequest,
    PreviewOrigin, SUBDOMAIN_PREFIX, check_ports,
};
pub use project::{
    Environment, NewProjectRequest, Project, ProjectRequest, Quotas, QuotasRequest, Team, Usage, scope_name,
};
pub use reference::{DOCKER_HUB, Reference, is_digest, registry_name};
pub use sandbox::{
    Base, Checkout, DEFAULT_IMAGE, DEFAULT_REGION, DEFAULT_RUNTIME, ForkSpec, GitCheckout, ResourceSpec,
    SandboxFilter, SandboxPatch, SandboxSort, SandboxSpec, SandboxStatus, check_idle_pause,
};
pub use secret::{Credential, Secret, SecretRequest};
pub use service::{Service, ServiceSpec, ServiceState, check_services};
pub use session::{
    InvalidTransition, KeepDisk, NetworkTransfer, SessionEnd, SessionEvent, SessionState, SessionStatus,
    StopIntent, StopReason, transition,
};
pub use snapshot::{CreationMethod, KeepLastSnapshots, SnapshotOrigin, check_expiration};
pub use template::{BuildStep, FileSpec, Template, TemplateSpec};
pub use webhook::{
    Delivery, DeliveryList, DeliveryQuery, DeliveryState, NewWebhookReply, Webhook, WebhookRequest,
};

/// A day, in milliseconds.
pub const DAY: u64 = 24 * 60 * 60 * 1000;
/// A mebibyte, in bytes.
pub const MIB: u64 = 1024 * 1024;
