//! Layers whose files cannot be packed. Each is pinned to the node that has them, and waits for it if it leaves.

use forkyard_common::{Error, Result, clock};
use forkyard_model::{Code, NodeId};
use forkyard_storage::DriveLocks;
use forkyard_store::{Batch, DriveRecord, Durability, LayerRecord, NodeRecord, Store};

/// Tells the operator, and gives the record to commit.
pub(super) fn pin(layer: LayerRecord, cause: &Error) -> LayerRecord {
    let (id, cause) = (&layer.id, cause.chain());
    tracing::error!("{id} is not safe: it cannot be stored, so it is pinned to this node's disk: {cause}");
    LayerRecord { pinned: true, updated_at: clock::now(), ..layer }
}

/// For a request that needs a pinned layer while its node is no member.
pub(super) fn away(id: &str, node: &NodeId) -> Error {
    let message = format!(
        "The files of {id} could not be stored, and are only on {node}, which has left. The operator can start it \
         again, or go back to the last stored files with --give-up-node {node}."
    );
    Code::Unavailable.because(message).into()
}

/// Lets the layers that are pinned to a node which has left be lost, like any that it had yet to store.
pub(crate) async fn give_up_node(store: &Store, drive_locks: &DriveLocks, node: &NodeId) -> Result<()> {
    if store.get::<NodeRecord>(node).await?.is_some() {
        tracing::warn!("{node} is a member of the cluster, so nothing of it is given up");
        return Ok(());
    }
    for layer in store.pinned_layers(node).await? {
        let stored = store.layers(&layer.base().into_iter().collect::<Vec<_>>()).await?.pop();
        for drive in store.drives_at(&layer.id).await? {
            let _lock = drive_locks.change(&drive.project, &drive.name).await;
            let drive = store.get::<DriveRecord>(&drive.id).await?;
            let is_pinned =
                |drive: &DriveRecord| drive.version.as_ref().is_some_and(|id| id.as_ref() == layer.id);
            if let Some(mut drive) = drive.filter(is_pinned) {
                tracing::warn!("the drive {} goes back to its last stored files", drive.id);
                drive.version = layer.parent().cloned();
                drive.account.inherited_bytes = stored.as_ref().map_or(0, |stored| stored.bytes);
                store.commit(Batch::new().put(&drive), Durability::Disk).await?;
            }
        }
        tracing::warn!("{} is given up with {node}", layer.id);
        store.put(&LayerRecord { pinned: false, ..layer }).await?;
    }
    Ok(())
}
