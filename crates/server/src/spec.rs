//! What a route declares about itself. The layers read this, and never match a request's path.

use std::time::Duration;

use forkyard_wire::Role;

/// In every request that has reached a [declared route](crate::router::route).
#[derive(Clone, Copy, Debug)]
pub struct RouteSpec {
    /// The least that a key needs.
    pub role: Role,
    pub audit: AuditAs,
    pub repeat: Repeat,
    /// The kind of object that `{name}` in the path stands for. Other parameters are named after their kind.
    pub name_kind: Option<&'static str>,
    /// The query's parameters that name an object, as `KIND:NAME`.
    pub query_objects: &'static [&'static str],
    /// Whether it is served even to a project that has used up its share of connections.
    pub may_use_reserve: bool,
    /// How long the next byte may take, if the body is an upload. Any other body is JSON, gathered in memory.
    pub upload_timeout: Option<Duration>,
}

/// A request's action in the audit log. An entry always names the objects in the request's path.
#[derive(Clone, Copy, Debug)]
pub enum AuditAs {
    /// It shows only records, and gets an entry only if it is denied.
    Routine,
    /// It shows contents.
    Read(&'static str),
    /// It has an effect, so the entry also names the objects in its reply.
    Write(&'static str),
    /// A `Write` if the query asks to resume, and otherwise `Routine`.
    IfResuming(&'static str),
    /// `Routine` until the handler names the action.
    ByHandler,
    /// The method and the route stand for the action.
    WrongMethod,
}

/// Whether a request may be sent again when the node that it was forwarded to is lost before it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    /// The client gets a 503, after which it tries again.
    Allowed,
    /// It needs an idempotency key. Most clients send none, so the forwarding node adds one and repeats it itself.
    AddKey,
    /// `Allowed` if the client sent an idempotency key, and otherwise `Never`.
    IfKeyed,
    /// The client is told that it may or may not have taken effect.
    Never,
}

impl RouteSpec {
    pub fn new(role: Role, audit: AuditAs, repeat: Repeat) -> Self {
        Self {
            role,
            audit,
            repeat,
            name_kind: None,
            query_objects: &[],
            may_use_reserve: false,
            upload_timeout: None,
        }
    }
}
