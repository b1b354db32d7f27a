//! The gateway's one way back to the rest of the server.

use std::fmt::Debug;

use forkyard_model::Connection;
use futures_util::future::BoxFuture;

/// What the gateway needs of whoever attaches a sandbox.
pub trait Owner: Debug + Send + Sync {
    /// Takes a connection that has ended or was denied. It must not block.
    fn record(&self, connection: &Connection);

    /// Gives a token that tells the receiver at `audience` which sandbox a request came from.
    fn issue_token(&self, audience: String) -> BoxFuture<'_, Option<String>>;
}
