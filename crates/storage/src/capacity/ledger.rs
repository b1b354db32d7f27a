//! What each project holds on this host, as last measured. No I/O.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use forkyard_model::{ProjectId, SessionId};
use forkyard_protocol::storage::PoolRoom;

use super::rule;

/// How long a project counts as a writer after it was admitted or last seen to run a session.
const WRITER_TIMEOUT: Duration = Duration::from_secs(10);
/// A limit is set anew once it is off by more than this, and by more than one part in this many of its grant.
const TOLERANCE_BYTES: u64 = 64 * 1024;
const TOLERANCE_SHARE: u64 = 32;
const FORECAST_TOLERANCE_SHARE: u64 = 256;

#[derive(Debug, Default)]
pub struct StorageLedger {
    pub pool: PoolRoom,
    pub holdings: HashMap<ProjectId, Holding>,
    outputs: HashMap<SessionId, SessionOutput>,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holding {
    /// Disks, snapshots and drives.
    pub pool: u64,
    /// What is about to be fetched into the pool.
    pub incoming: u64,
    pub output: u64,
    /// These two are zero in a cluster, where they are no node's own.
    pub images: u64,
    pub records: u64,
    pub cluster: Option<ClusterUse>,
    pub quota: Option<u64>,
    /// The limit that its account has, for as long as that is kept up to date.
    pub limit: Option<u64>,
    /// The room that its sandboxes have been told of, likewise.
    pub forecast: Option<u64>,
    pub last_active: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
pub struct ClusterUse {
    pub total: u64,
    pub records: u64,
    /// What the project had on this node at that time.
    pub here: u64,
}

#[derive(Debug)]
struct SessionOutput {
    project: ProjectId,
    /// By [`Part`].
    bytes: [u64; 2],
}

/// Of the files in a session's directory.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    Commands,
    /// Its connections and its usage.
    Journals,
}

impl Holding {
    pub fn is_writer(&self) -> bool {
        self.last_active.is_some_and(|time| time.elapsed() < WRITER_TIMEOUT)
    }

    pub fn files(&self) -> u64 {
        self.output + self.records
    }

    pub fn here(&self) -> u64 {
        self.pool + self.images + self.files()
    }

    /// What counts against its quota.
    pub fn total(&self) -> u64 {
        self.cluster.map_or(self.here(), |then| (then.total + self.here()).saturating_sub(then.here))
    }

    pub fn all_records(&self) -> u64 {
        self.cluster.map_or(self.records, |then| then.records)
    }

    pub fn quota_room(&self) -> u64 {
        self.quota.map_or(u64::MAX, |quota| quota.saturating_sub(self.total()))
    }
}

impl StorageLedger {
    pub fn of(&mut self, project: &ProjectId) -> &mut Holding {
        self.holdings.entry(project.clone()).or_default()
    }

    /// The projects whose limits must be kept up to date. The others' are forgotten.
    pub fn writers(&mut self) -> Vec<ProjectId> {
        let mut writers = Vec::new();
        for (project, holding) in &mut self.holdings {
            if holding.is_writer() {
                writers.push(project.clone());
            } else {
                (holding.limit, holding.forecast) = (None, None);
            }
        }
        writers
    }

    /// The limit that one of so many writers should have, unless the one that it has will do.
    pub fn new_limit(&mut self, project: &ProjectId, writers: u64) -> Option<u64> {
        let holding = *self.of(project);
        let grant = rule::pool_grant(holding.here(), self.pool, writers).min(holding.quota_room());
        let (limit, tolerance) = (holding.pool + grant, TOLERANCE_BYTES.max(grant / TOLERANCE_SHARE));
        holding.limit.is_none_or(|old| old.abs_diff(limit) > tolerance).then_some(limit)
    }

    /// How much more a project could store in the end, unless what its sandboxes have been told will do.
    pub fn new_forecast(&mut self, project: &ProjectId) -> Option<u64> {
        let holding = *self.of(project);
        let room = rule::pool_room(holding.here(), self.pool).min(holding.quota_room());
        let tolerance = TOLERANCE_BYTES.max(room / FORECAST_TOLERANCE_SHARE);
        holding.forecast.is_none_or(|old| old.abs_diff(room) > tolerance).then_some(room)
    }

    pub fn output_of(&self, session: &SessionId) -> u64 {
        self.outputs.get(session).map_or(0, |output| output.bytes.iter().sum())
    }

    pub fn update_output(
        &mut self,
        project: &ProjectId,
        session: &SessionId,
        part: Part,
        update: impl FnOnce(u64) -> u64,
    ) {
        let fresh = || SessionOutput { project: project.clone(), bytes: [0; 2] };
        let bytes = &mut self.outputs.entry(session.clone()).or_insert_with(fresh).bytes[part as usize];
        let (old, new) = (*bytes, update(*bytes));
        *bytes = new;
        let holding = self.of(project);
        holding.output = holding.output + new - old;
    }

    pub fn forget_output(&mut self, session: &SessionId) {
        if let Some(SessionOutput { project, bytes }) = self.outputs.remove(session) {
            self.of(&project).output -= bytes.iter().sum::<u64>();
        }
    }
}
