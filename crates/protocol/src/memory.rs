//! Saving and restoring a guest's memory, which its [monitor](crate::engine) does on a socket of its own.
//!
//! The keeper makes each connection, and sends one byte with any file that the request needs. The server then sends
//! a [`MonitorRequest`] as one line of JSON, and gets a [`MonitorAnswer`] as another. So the server holds no descriptor
//! into the pool, and the keeper neither sees a key nor reads an answer.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::agent::LISTENER_DESCRIPTOR;

/// The monitor's descriptor of its listening socket.
pub const CONTROL_DESCRIPTOR: i32 = LISTENER_DESCRIPTOR + 1;
/// Where a snapshot has its memory: beside the overlay's directories, and so among none of the guest's files.
pub const DIRECTORY: &str = "memory";
/// The one file in that directory.
pub const IMAGE_FILE: &str = "image";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MonitorRequest {
    /// Is answered once all earlier requests have been served, and what they took has been freed.
    Ping,
    /// Stops the guest's processes, though not its network stack, until the server closes the connection.
    Stop,
    /// Copies the guest's memory, whose size is the answer. It must follow a stop, on the same connection.
    Capture,
    /// Writes that copy to the file, whose size is the answer. It must come while the guest is stopped.
    /// The request is followed by an *attachment* of the server's, which is stored with the memory.
    Store { key: MemoryKey, attachment_bytes: u64 },
    /// Starts the guest from the file. The answer is the size of the attachment, which follows it.
    Restore { key: MemoryKey },
}

/// A number of bytes, or why not.
pub type MonitorAnswer = Result<u64, String>;

/// For AES-256-GCM. It is made for one file.
#[derive(Clone, Serialize, Deserialize)]
pub struct MemoryKey(pub [u8; 32]);

impl fmt::Debug for MemoryKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("MemoryKey").finish_non_exhaustive()
    }
}
