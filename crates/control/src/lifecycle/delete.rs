//! Deleting a sandbox.

use std::sync::Arc;

use forkyard_store::{Batch, Durability, Project};
use forkyard_wire::{SandboxReply, SandboxStatus};

use super::Owned;
use crate::error::Result;
use crate::{Control, clock};

impl Control {
    /// Ends the session without a snapshot, and removes the sandbox with its sessions and commands.
    pub async fn delete(
        self: &Arc<Self>,
        project: Project,
        name: String,
        with_snapshots: bool,
    ) -> Result<SandboxReply> {
        self.to_the_end(move |control| async move {
            let mut owned = control.own_named(&project.id, &name).await?;
            control.delete_owned(&mut owned).await?;
            if with_snapshots {
                for snapshot in control.store.snapshots_of(&owned.sandbox.id).await? {
                    control.delete_snapshot_unless_current(&snapshot).await?;
                }
            }
            Ok(control.config.reply(owned.sandbox, owned.session))
        })
        .await
    }

    /// Until the one commit the disk is untouched, so a failure or a crash amounts to a stop.
    pub(super) async fn delete_owned(&self, owned: &mut Owned) -> Result<()> {
        let Owned { sandbox, session, .. } = owned;
        let unfinished = session.stopped.is_none();
        if unfinished {
            session.stopped = Some(self.power_off(session).await?);
            sandbox.expires_at = None;
            sandbox.set_status(SandboxStatus::Stopped, clock::now());
        }
        self.store.commit(Batch::new().remove(sandbox), Durability::Disk).await?;
        if unfinished {
            self.discard(session).await;
        }
        Ok(())
    }
}
