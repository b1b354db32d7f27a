//! Starts, and what a project uses of its quotas.

use forkyard_model::{NodeId, ProjectId, SandboxId, SortOrder};
use serde::{Deserialize, Serialize};

use crate::statement::{Statement, Value};
use crate::{Batch, Error, Record, SandboxRecord, Store};

/// It outlives its sandbox, so that deleting one gives no start back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartRecord {
    id: String,
    project: ProjectId,
    node: Option<NodeId>,
    vcpus: u32,
    /// It counts as running, in the place of a session that is not on record yet.
    pub booting: bool,
    pub created_at: u64,
}

impl StartRecord {
    pub fn new(sandbox: &SandboxRecord, node: Option<&NodeId>, now: u64) -> Self {
        Self {
            id: format!("{}/{now}", sandbox.id),
            project: sandbox.project.clone(),
            node: node.cloned(),
            vcpus: sandbox.settings.vcpus,
            booting: true,
            created_at: now,
        }
    }
}

impl Record for StartRecord {
    const TABLE: &'static str = "starts";
    type Id = str;

    fn id(&self) -> &str {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![
            ("project", Value::text(&self.project)),
            ("node", Value::optional(self.node.as_ref())),
            ("booting", Value::number(self.booting)),
            ("vcpus", Value::number(self.vcpus)),
            ("created_at", Value::number(self.created_at)),
        ]
    }
}

impl Store {
    /// Oldest first.
    pub async fn starts_since(&self, project: &ProjectId, time: u64) -> Result<Vec<StartRecord>, Error> {
        let recent = self.select().equal("project", project).filter("created_at > ?", [Value::number(time)]);
        recent.sorted("created_at", SortOrder::Asc).all().await
    }

    /// How many of the project's sandboxes run or boot, but for `except`, and their vCPUs.
    pub async fn running(&self, project: &ProjectId, except: Option<&SandboxId>) -> Result<[u64; 2], Error> {
        // One statement, so that a boot that is just being recorded counts once.
        let sql = "SELECT count(*), CAST(COALESCE(sum(vcpus), 0) AS BIGINT) FROM (
            SELECT vcpus FROM sessions WHERE project = $1 AND stopped_at = 0 AND sandbox <> $2
            UNION ALL SELECT vcpus FROM starts WHERE project = $1 AND booting = 1) AS running";
        let statement = Statement::new(sql, [Value::text(project), Value::optional(except)]);
        let mut sums =
            self.database.list("sessions", statement, |row| Ok([row.number(0)?, row.number(1)?])).await?;
        Ok(sums.pop().unwrap_or_default())
    }
}

impl Batch {
    /// Gives back the quota and the drives that a node's unrecorded boots had taken. None may be under way.
    pub fn abandon_boots(self, node: Option<&NodeId>) -> Self {
        let releases = [
            "DELETE FROM starts WHERE booting = 1 AND node = $1",
            "DELETE FROM writers WHERE node = $1
                AND NOT EXISTS (SELECT 1 FROM sessions WHERE sessions.id = session AND stopped_at = 0)",
        ];
        releases.into_iter().fold(self, |batch, sql| batch.with(Statement::new(sql, [Value::optional(node)])))
    }
}
