//! Which machine this is, to tell its sessions from those of another node or an earlier boot.

use forkyard_common::{Result, elsewhere};
use forkyard_model::NodeId;
use forkyard_store::SessionRecord;

#[derive(Debug)]
pub struct ThisHost {
    /// Absent on a single server, as it is in the records.
    pub node: Option<NodeId>,
    /// A session that was started in another epoch went down with the host.
    pub epoch: String,
}

impl ThisHost {
    pub fn node(&self) -> Option<&NodeId> {
        self.node.as_ref()
    }

    /// Sends the request to the session's node, unless the session has finished.
    pub fn require_here(&self, session: &SessionRecord) -> Result<()> {
        match &session.node {
            Some(node) if session.stopped().is_none() && Some(node) != self.node() => Err(elsewhere(node)),
            _ => Ok(()),
        }
    }
}
