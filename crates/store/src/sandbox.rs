//! Sandboxes.

use std::collections::BTreeMap;

use forkyard_model::{
    Engine, KeepLastSnapshots, NetworkPolicy, ProjectId, SandboxFilter, SandboxId, SandboxSort,
    SandboxStatus, SessionId, SnapshotId,
};
use serde::{Deserialize, Serialize};

use crate::preview::{self, shared_stem};
use crate::statement::Value;
use crate::{
    Error, Machine, Mounts, Page, PageRequest, PreviewRecord, Record, Sealed, ServiceRecord, SnapshotRecord,
    Store,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SandboxRecord {
    pub id: SandboxId,
    pub project: ProjectId,
    pub name: String,
    pub lineage: Option<Lineage>,
    pub machine: Machine,
    pub settings: SandboxSettings,
    /// Apart from the settings, because a fork does not inherit them.
    #[serde(default)]
    pub mounts: Mounts,
    /// One for each port in the settings. A fork gets its own.
    #[serde(default)]
    pub previews: Vec<PreviewRecord>,
    /// The environment, sealed to this sandbox's id.
    pub env: Sealed,
    pub status: SandboxStatus,
    pub current_session: SessionId,
    pub current_snapshot: Option<SnapshotId>,
    /// The running session's deadline.
    pub expires_at: Option<u64>,
    /// Since when that session has been paused.
    pub paused_at: Option<u64>,
    pub held: bool,
    pub totals: Totals,
    pub created_at: u64,
    pub updated_at: u64,
    pub status_updated_at: u64,
}

/// Where a fork comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lineage {
    /// The name of the sandbox that was forked.
    pub parent: String,
    /// The id of its first ancestor, which may have been deleted since.
    pub family: SandboxId,
}

/// What a caller chooses, a fork inherits and an update replaces.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SandboxSettings {
    pub persistent: bool,
    #[serde(default)]
    pub engine: Engine,
    pub vcpus: u32,
    pub timeout: u64,
    #[serde(default)]
    pub ports: Vec<u16>,
    #[serde(default)]
    pub private_ports: Vec<u16>,
    pub tags: BTreeMap<String, String>,
    pub policy: Option<NetworkPolicy>,
    /// The whole of a custom policy, sealed to the project's id.
    pub sealed_policy: Option<Sealed>,
    #[serde(default)]
    pub secrets: Vec<String>,
    pub snapshot_expiration: Option<u64>,
    pub keep_last_snapshots: Option<KeepLastSnapshots>,
    pub region: String,
    pub failover_regions: Option<Vec<String>>,
    pub expiry_notification_lead_time: Option<u64>,
    /// 0 for never.
    #[serde(default)]
    pub idle_pause: u64,
    #[serde(default)]
    pub services: Vec<ServiceRecord>,
    /// Whether a visitor of a preview resumes it.
    #[serde(default)]
    pub wake: bool,
}

/// Summed over stopped sessions.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub ingress_bytes: u64,
    pub egress_bytes: u64,
    pub cpu_ms: u64,
    pub duration_ms: u64,
}

impl SandboxSettings {
    /// Each declared port once, and whether it is private.
    pub fn declared_ports(&self) -> Vec<(u16, bool)> {
        let mut declared = Vec::new();
        for port in self.ports.iter().chain(&self.private_ports) {
            let entry = (*port, self.private_ports.contains(port));
            if !declared.contains(&entry) {
                declared.push(entry);
            }
        }
        declared
    }

    /// The previews that follow from the ports, given those that the sandbox had.
    pub fn previews(&self, old: &[PreviewRecord]) -> Vec<PreviewRecord> {
        preview::assign(self.declared_ports(), old)
    }
}

impl SandboxRecord {
    pub fn family(&self) -> &SandboxId {
        self.lineage.as_ref().map_or(&self.id, |lineage| &lineage.family)
    }
}

impl Record for SandboxRecord {
    const TABLE: &'static str = "sandboxes";
    type Id = SandboxId;

    fn id(&self) -> &SandboxId {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        let tags = self.settings.tags.iter().map(|(key, value)| tag_token(key, value)).collect();
        vec![
            ("project", Value::text(&self.project)),
            ("name", Value::text(&self.name)),
            ("family", Value::text(self.family())),
            ("status", Value::text(status_text(self.status))),
            ("image", Value::text(&self.machine.image)),
            ("current_snapshot", Value::optional(self.current_snapshot.as_ref())),
            ("preview_stem", Value::optional(shared_stem(&self.previews))),
            ("tags", Value::Text(tags)),
            ("created_at", Value::number(self.created_at)),
            ("status_updated_at", Value::number(self.status_updated_at)),
        ]
    }
}

/// In hexadecimal, so that `LIKE` finds exactly this tag whatever characters it has.
fn tag_token(key: &str, value: &str) -> String {
    format!("[{}:{}]", hex::encode(key), hex::encode(value))
}

fn status_text(status: SandboxStatus) -> &'static str {
    match status {
        SandboxStatus::Running => "running",
        SandboxStatus::Stopping => "stopping",
        SandboxStatus::Stopped => "stopped",
    }
}

impl Store {
    pub async fn sandbox_named(
        &self,
        project: &ProjectId,
        name: &str,
    ) -> Result<Option<SandboxRecord>, Error> {
        self.select().equal("project", project).equal("name", name).first().await
    }

    pub async fn sandboxes(
        &self,
        project: &ProjectId,
        query: &SandboxFilter,
        page: PageRequest<'_>,
    ) -> Result<Page<SandboxRecord>, Error> {
        let mut select = self.select().equal("project", project).name_starts(query.name_prefix.as_deref());
        if let Some((key, value)) = &query.tag {
            select = select.filter("tags LIKE ?", [Value::Text(format!("%{}%", tag_token(key, value)))]);
        }
        if let Some(status) = query.status {
            select = select.equal("status", status_text(status));
        }
        if let Some(name) = &query.family_of {
            let related = "family = (SELECT family FROM sandboxes WHERE project = ? AND name = ?)";
            select = select.filter(related, [Value::text(project), Value::text(name)]);
        }
        let column = match query.sort_by {
            SandboxSort::CreatedAt => "created_at",
            SandboxSort::Name => "name",
            SandboxSort::StatusUpdatedAt => "status_updated_at",
            SandboxSort::CurrentSnapshotId => "current_snapshot",
        };
        select.page(column, page).await
    }

    pub async fn sandboxes_with_prefix(
        &self,
        project: &ProjectId,
        prefix: &str,
    ) -> Result<Vec<SandboxRecord>, Error> {
        self.select().equal("project", project).name_starts(Some(prefix)).all().await
    }

    /// Whether any sandbox but `except` would resume from this snapshot.
    pub async fn is_current_snapshot(
        &self,
        snapshot: &SnapshotRecord,
        except: Option<&SandboxId>,
    ) -> Result<bool, Error> {
        let select = self
            .select::<SandboxRecord>()
            .equal("project", &snapshot.project)
            .equal("current_snapshot", &snapshot.id);
        Ok(select.filter("id <> ?", [Value::optional(except)]).first().await?.is_some())
    }

    pub async fn sandboxes_resuming_from(
        &self,
        snapshot: &SnapshotRecord,
    ) -> Result<Vec<SandboxRecord>, Error> {
        self.select().equal("project", &snapshot.project).equal("current_snapshot", &snapshot.id).all().await
    }

    /// The sandboxes that stopped before `time` and have no snapshot to resume from.
    pub async fn abandoned_sandboxes(&self, time: u64) -> Result<Vec<SandboxRecord>, Error> {
        let abandoned = "status = 'stopped' AND status_updated_at < ?
            AND NOT EXISTS (SELECT 1 FROM snapshots WHERE snapshots.id = current_snapshot AND deleted = 0)";
        self.select().filter(abandoned, [Value::number(time)]).all().await
    }

    pub async fn preview(&self, subdomain: &str) -> Result<Option<(SandboxRecord, PreviewRecord)>, Error> {
        let Some(stem) = preview::stem_of(subdomain) else { return Ok(None) };
        let sandboxes = self.select::<SandboxRecord>().equal("preview_stem", stem).all().await?;
        Ok(sandboxes.into_iter().find_map(|sandbox| {
            let preview = sandbox.previews.iter().find(|preview| preview.subdomain == subdomain)?.clone();
            Some((sandbox, preview))
        }))
    }
}
