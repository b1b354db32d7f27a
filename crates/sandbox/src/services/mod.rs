//! Services: commands that the server starts in every session, and again whenever they end.
//!
//! Each run is an ordinary command whose record names its service. So a new server, or a session that comes from
//! saved memory, finds those that are running among the unfinished commands.

use std::time::Duration;

pub mod runner;
pub mod task;

/// How long a visitor, or a template's build, waits for a service's port.
pub const START_TIMEOUT: Duration = Duration::from_secs(60);
