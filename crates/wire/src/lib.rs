//! The API's types, Vercel's and ours, with the checks that need no state. No I/O.
//!
//! Times and durations are integer milliseconds. Absent fields are left out of replies, never sent
//! as `null`, because Vercel's clients reject that.

mod activity;
mod audit;
mod check;
mod command;
mod connection;
mod drive;
mod engine;
mod error;
mod event;
mod explain;
mod file;
mod fork;
pub mod hop;
mod id;
mod image;
mod inspect;
mod json;
mod key;
mod node;
mod output;
mod page;
pub mod policy;
mod pool;
mod preview;
mod project;
mod reference;
mod sandbox;
mod sandbox_request;
mod secret;
mod session;
mod snapshot;
mod template;
mod terminal;
pub mod v1;
mod webhook;

pub use activity::*;
pub use audit::*;
pub use check::{MAX_JSON_BYTES, check_image_name, check_name};
pub use command::*;
pub use connection::*;
pub use drive::*;
pub use engine::*;
pub use error::*;
pub use event::*;
pub use explain::*;
pub use file::*;
pub use fork::*;
pub use forkyard_escape::{Name, defuse};
pub use id::*;
pub use image::*;
pub use inspect::*;
pub use json::*;
pub use key::*;
pub use node::*;
pub use output::*;
pub use page::*;
pub use policy::{CeilingReply, NetworkPolicy, PolicyRequest};
pub use pool::*;
pub use preview::*;
pub use project::*;
pub use reference::*;
pub use sandbox::*;
pub use sandbox_request::*;
pub use secret::*;
pub use session::*;
pub use snapshot::*;
pub use template::*;
pub use terminal::*;
pub use webhook::*;

/// A day, in milliseconds.
pub const DAY: u64 = 24 * 60 * 60 * 1000;

/// The body of a request or reply that has nothing to say.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Empty {}
