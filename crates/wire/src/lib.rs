//! The requests and replies of Vercel's API and of our additions to it, and their translation into the model. No I/O.
//!
//! Absent fields are left out of replies, never sent as `null`, because Vercel's clients reject that. The model's
//! types that appear in the API as they are can be imported from here too.

mod command;
mod drive;
mod envelope;
mod file;
mod fork;
mod json;
mod output;
mod page;
mod sandbox;
mod sandbox_request;
mod session;
mod snapshot;
mod template;
mod terminal;
pub mod v1;

pub use command::{
    Command, CommandList, CommandReply, CommandRequest, KillRequest, LogLine, StdinRequest, WaitQuery,
};
pub use drive::{Drive, DriveForkRequest, DriveList, DriveQuery, DriveReply, DriveRequest};
pub use envelope::{
    Empty, ErrorReply, ImageList, ImageReply, KeyReply, NodeList, PoolReply, PortList, PortReply,
    ProjectList, ProjectReply, PullList, RegistryLoginList, RegistryLoginReply, SecretList, SecretReply,
    ServiceList, SetAsideList, SetAsideReply, TeamList, TeamReply, TeamRequest, WebhookList, WebhookReply,
};
pub use file::{MkdirRequest, ReadRequest};
pub use fork::{ForksReply, ForksRequest, RollbackRequest};
pub use forkyard_escape::{Name, defuse};
pub use forkyard_model::*;
pub use json::parse_json;
pub use output::OutputQuery;
pub use page::HistoryQuery;
pub use sandbox::{DeleteQuery, ResumeQuery, Sandbox, SandboxList, SandboxQuery, SandboxReply, StopReply};
pub use sandbox_request::{GitSource, Resources, SandboxRequest, Source};
pub use session::{ExtendRequest, Route, Session, SessionList, SessionReply, StopRequest};
pub use snapshot::{
    Snapshot, SnapshotList, SnapshotNode, SnapshotReply, SnapshotRequest, SnapshotStatus, SnapshotTree,
    TreeQuery,
};
pub use template::{Files, Step, StepFile, TemplateList, TemplateReply, TemplateRequest};
pub use terminal::{TerminalEvent, TerminalReply, TerminalRequest, TerminalSize, TerminalStart};
