//! The volumes that the [sweep](crate::Sweep) has left for the operator to decide on.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Result, refuse};
use forkyard_model::{Code, SetAsideVolume};
use forkyard_protocol::keeper::{Filter, VolumeId, VolumeKind};
use forkyard_runtime::KeeperClient;

#[derive(Debug, new)]
pub struct SetAside {
    keeper: Arc<KeeperClient>,
}

impl SetAside {
    pub async fn list(&self) -> Result<Vec<SetAsideVolume>> {
        let mut volumes = Vec::new();
        for (kind, id) in self.find().await? {
            volumes.push(self.describe(kind, id).await?);
        }
        Ok(volumes)
    }

    pub async fn delete(&self, id: &str) -> Result<SetAsideVolume> {
        let Some((kind, id)) = self.find().await?.into_iter().find(|(_, found)| found.as_str() == id) else {
            return refuse(Code::NotFound, format_args!("No volume '{id}' has been set aside."));
        };
        let volume = self.describe(kind, id.clone()).await?;
        self.keeper.delete(kind, id).await.map(|()| volume)
    }

    async fn find(&self) -> Result<Vec<(VolumeKind, VolumeId)>> {
        let mut found = Vec::new();
        for kind in VolumeKind::ALL {
            found.extend(self.keeper.volumes(kind, Filter::SetAside).await?.into_iter().map(|id| (kind, id)));
        }
        Ok(found)
    }

    async fn describe(&self, kind: VolumeKind, id: VolumeId) -> Result<SetAsideVolume> {
        Ok(SetAsideVolume {
            id: id.to_string(),
            kind: kind.noun().to_owned(),
            size_bytes: self.keeper.measure(kind, id).await?,
        })
    }
}
