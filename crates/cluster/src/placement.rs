//! Choosing the node on which a sandbox starts.

use std::sync::Arc;

use async_trait::async_trait;
use derive_new::new;
use forkyard_common::{Guard, Result, elsewhere, refuse};
use forkyard_model::{Code, NodeId, NodeState, SnapshotId};
use forkyard_runtime::ThisHost;
use forkyard_sandbox::Placement;
use forkyard_store::{LayerRecord, NodeRecord, ProjectRecord, Store};
use rand::seq::IteratorRandom;

use crate::layers::cache::LayerCache;
use crate::members::{FULL, Members};

/// Nodes whose loads differ by no more than this are as good as one another.
const EVEN: u32 = 20;

/// A node that has the snapshot.
#[derive(Clone, Copy)]
struct Holder<'a> {
    node: &'a NodeId,
    has_only_copy: bool,
}

#[derive(Debug, new)]
pub struct NodeChooser {
    store: Store,
    host: Arc<ThisHost>,
    cache: Arc<LayerCache>,
    members: Arc<Members>,
    node_id: NodeId,
    /// Shared by boots. True once a drain has come to its last stops.
    #[new(default)]
    is_closed: Arc<tokio::sync::RwLock<bool>>,
}

impl NodeChooser {
    /// Waits for the boots that are under way, and refuses all later ones.
    pub async fn close_to_boots(&self) {
        *self.is_closed.write().await = true;
    }
}

#[async_trait]
impl Placement for NodeChooser {
    async fn place(&self, project: &ProjectRecord, snapshot: Option<&SnapshotId>) -> Result<()> {
        let own = self.members.own_record();
        if project.is_placed && own.state == NodeState::Ready {
            return Ok(());
        }
        let layer = match snapshot {
            Some(id) => self.store.get::<LayerRecord>(id.as_ref()).await?,
            None => None,
        };
        let holder = layer.as_ref().and_then(|layer| {
            let node = if self.cache.has(&layer.id) { &self.node_id } else { layer.node.as_ref()? };
            Some(Holder { node, has_only_copy: layer.stored.is_none() })
        });
        loop {
            let nodes: Vec<_> = self.members.reachable_others().into_iter().chain([own.clone()]).collect();
            match choose(&nodes, &self.node_id, holder) {
                Some(node) if *node == self.node_id => return Ok(()),
                Some(node) if self.store.get::<NodeRecord>(node).await?.is_some() => {
                    return Err(elsewhere(node));
                }
                // Callers can see a lost node's sandboxes as stopped before this node's list has dropped it.
                Some(_) => self.members.refresh_members().await?,
                None => return refuse(Code::Unavailable, "No node is ready for a sandbox."),
            }
        }
    }

    async fn go_to_sandbox(&self, project: &ProjectRecord, name: &str) -> Result<()> {
        if let Some(sandbox) = self.store.sandbox_named(&project.id, name).await?
            && let Some(session) = self.store.get(&sandbox.current_session).await?
        {
            self.host.require_here(&session)?;
        }
        Ok(())
    }

    async fn admit_boot(&self) -> Result<Guard> {
        let is_closed = Arc::clone(&self.is_closed).read_owned().await;
        if *is_closed {
            refuse(Code::Unavailable, "The node is shutting down.")
        } else {
            Ok(Guard::new(is_closed))
        }
    }
}

/// The snapshot's holder if it has room or the only copy, or else one of the least loaded: this one, to spare a
/// hop, or one at random, so that nodes which choose at once do not choose alike.
fn choose<'a>(nodes: &'a [NodeRecord], own: &NodeId, holder: Option<Holder>) -> Option<&'a NodeId> {
    let ready = nodes.iter().filter(|node| node.state == NodeState::Ready);
    let least = ready.clone().map(|node| node.load).min()?;
    let most = if least < FULL { (least + EVEN).min(FULL - 1) } else { least + EVEN };
    let even = ready.clone().filter(|node| node.load <= most);
    let holder = holder.and_then(|holder| {
        let node = ready.clone().find(|node| node.id == *holder.node)?;
        (holder.has_only_copy || node.load <= most.max(FULL - 1)).then_some(node)
    });
    let chosen = holder.or_else(|| even.clone().find(|node| node.id == *own));
    chosen.or_else(|| even.choose(&mut rand::rng())).map(|node| &node.id)
}

#[cfg(test)]
mod tests {
    use forkyard_model::NodeState::{Draining, Ready, Starting};

    use super::*;

    /// The first node is the one that chooses.
    fn chosen<const COUNT: usize>(nodes: [(NodeState, u32); COUNT], holder: Option<usize>) -> Option<usize> {
        chosen_with(nodes, holder, false)
    }

    fn chosen_with<const COUNT: usize>(
        nodes: [(NodeState, u32); COUNT],
        holder: Option<usize>,
        has_only_copy: bool,
    ) -> Option<usize> {
        let address = ([127, 0, 0, 1], 1).into();
        let nodes = nodes.map(|(state, load)| NodeRecord {
            id: NodeId::random(),
            name: String::new(),
            address,
            state,
            running: 0,
            load,
        });
        let id =
            choose(&nodes, &nodes[0].id, holder.map(|at| Holder { node: &nodes[at].id, has_only_copy }))?;
        nodes.iter().position(|node| node.id == *id)
    }

    #[test]
    fn the_holder_of_the_snapshot_comes_first_while_it_has_room() {
        assert_eq!(chosen([(Ready, 0), (Ready, 99)], Some(1)), Some(1));
        assert_eq!(chosen([(Ready, 90), (Ready, 100)], Some(1)), Some(0));
        assert_eq!(chosen([(Ready, 0), (Draining, 0)], Some(1)), Some(0));
    }

    #[test]
    fn the_holder_of_the_only_copy_comes_first_however_full_while_it_is_ready() {
        assert_eq!(chosen_with([(Ready, 0), (Ready, 150)], Some(1), true), Some(1));
        assert_eq!(chosen_with([(Ready, 0), (Draining, 0)], Some(1), true), Some(0));
    }

    #[test]
    fn a_node_keeps_a_sandbox_unless_another_has_much_more_room() {
        assert_eq!(chosen([(Ready, 30), (Ready, 10)], None), Some(0));
        assert_eq!(chosen([(Ready, 31), (Ready, 10), (Ready, 50)], None), Some(1));
        assert_eq!(chosen([(Ready, 100), (Ready, 99)], None), Some(1));
        assert_eq!(chosen([(Ready, 110), (Ready, 100)], None), Some(0));
    }

    #[test]
    fn only_a_ready_node_is_chosen() {
        assert_eq!(chosen([(Draining, 0), (Starting, 0), (Ready, 150)], Some(0)), Some(2));
        assert_eq!(chosen([(Draining, 0), (Starting, 0)], None), None);
    }
}
