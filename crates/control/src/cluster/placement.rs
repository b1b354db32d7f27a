//! Choosing the node on which a sandbox starts.

use forkyard_store::{LayerRecord, NodeRecord, Project};
use forkyard_wire::{Code, NodeId, NodeState, SnapshotId};
use rand::seq::IteratorRandom;
use tokio::sync::RwLockReadGuard;

use super::elsewhere;
use crate::Control;
use crate::error::{Result, refuse};

pub(super) const FULL: u32 = 100;
/// Nodes whose loads differ by no more than this are as good as one another.
const EVEN: u32 = 20;

/// A node that has the snapshot.
#[derive(Clone, Copy)]
struct Holder<'a> {
    node: &'a NodeId,
    has_only_copy: bool,
}

impl Control {
    /// Sends the request on, unless this node is the one to start its sandboxes from `snapshot`.
    pub async fn place(&self, project: &Project, snapshot: Option<&SnapshotId>) -> Result<()> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let own = self.own_record(cluster);
        if project.is_placed && own.state == NodeState::Ready {
            return Ok(());
        }
        let layer = match snapshot {
            Some(id) => self.store.get::<LayerRecord>(id.as_ref()).await?,
            None => None,
        };
        let holder = layer.as_ref().and_then(|layer| {
            let node =
                if cluster.layers.has_copy(&layer.id) { &cluster.node } else { layer.node.as_ref()? };
            Some(Holder { node, has_only_copy: layer.stored.is_none() })
        });
        let nodes: Vec<_> = cluster.reachable_others().into_iter().chain([own]).collect();
        match choose(&nodes, &cluster.node, holder) {
            Some(node) if *node == cluster.node => Ok(()),
            Some(node) => Err(elsewhere(node)),
            None => refuse(Code::Unavailable, "No node is ready for a sandbox."),
        }
    }

    /// Holds off the end of a drain, or refuses if that has come.
    pub(crate) async fn enter_node(&self) -> Result<Option<RwLockReadGuard<'_, bool>>> {
        let Some(cluster) = &self.cluster else { return Ok(None) };
        let is_closed = cluster.is_closed.read().await;
        if *is_closed { refuse(Code::Unavailable, "The node is shutting down.") } else { Ok(Some(is_closed)) }
    }

    /// For a caller that cannot pass a refusal on: sends the request to where the sandbox runs, if it does.
    pub async fn go_to_sandbox(&self, project: &Project, name: &str) -> Result<()> {
        if self.cluster.is_some()
            && let Some(sandbox) = self.store.sandbox_named(&project.id, name).await?
            && let Some(session) = self.store.get(&sandbox.current_session).await?
        {
            self.require_here(&session)?;
        }
        Ok(())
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
    use forkyard_wire::NodeState::{Draining, Ready, Starting};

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
