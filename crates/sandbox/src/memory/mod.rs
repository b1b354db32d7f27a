//! Snapshots that keep a guest's memory, and so its processes.
//!
//! ```text
//! save:     stop the guest ─▶ copy its memory ─▶ copy its disk ─▶ encrypt into that copy ─▶ snapshot ─▶ commit
//!                                                              └▶ the guest runs on
//! restore:  launch ─▶ open the gateway ─▶ decrypt ─▶ start the guest ─▶ commit ─▶ follow its commands
//! ```
//!
//! The [monitor](forkyard_protocol::memory) does the copying and the encrypting, within the sandbox's own limits.
//! The server sees none of the memory, and keeps its key.

use std::time::Duration;

pub mod carried;
pub mod fit;
pub mod loans;
pub mod restore;
pub mod save;

/// For each request to a monitor.
const MONITOR_TIMEOUT: Duration = Duration::from_secs(15 * 60);

async fn in_time<T>(request: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let late = |_| Err(format!("it took more than {} minutes", MONITOR_TIMEOUT.as_secs() / 60));
    tokio::time::timeout(MONITOR_TIMEOUT, request).await.unwrap_or_else(late)
}
