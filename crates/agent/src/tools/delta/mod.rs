//! What a cluster's layer holds: the steps that turn one tree into another.
//!
//! Each step is a line of JSON, and the whole is gzipped. A tar would not do: it cannot say that one block
//! of a file has changed, and as an OCI layer it cannot hold a name that begins with `.wh.`.
//! Stored layers must stay readable, so a step can be added but none changed.

mod attributes;
mod pack;
mod replay;
#[cfg(test)]
mod tests;

use forkyard_protocol::Name;
use serde::{Deserialize, Serialize};

pub use self::pack::pack;
pub use self::replay::replay;

/// A name is of an entry in the current directory, which at first is the top.
#[derive(Debug, Serialize, Deserialize)]
enum DeltaStep {
    /// Goes into a directory, which is made if need be.
    Enter(Name),
    /// Sets the current directory's rights and goes up. Leaving the top ends the layer.
    Leave(Rights),
    Remove(Name),
    /// Opens a file and sets its size. Unless it is `kept`, it is made anew.
    Open {
        name: Name,
        kept: bool,
        size: u64,
    },
    /// That many bytes follow the line, for the open file.
    Write {
        offset: u64,
        length: u64,
    },
    Close(Rights),
    /// Another name for the file that these names lead to from the top.
    Link {
        name: Name,
        to: Vec<Name>,
    },
    Symlink {
        name: Name,
        target: Name,
        rights: Rights,
    },
    /// A pipe, a socket or a whiteout, as its mode says.
    Special {
        name: Name,
        rights: Rights,
    },
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Rights {
    /// With the bits that give its type.
    mode: u16,
    uid: u32,
    gid: u32,
    /// Seconds and nanoseconds.
    modified: (i64, u32),
    /// Extended attributes, ACLs and file capabilities among them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    attributes: Vec<(Name, Vec<u8>)>,
}
