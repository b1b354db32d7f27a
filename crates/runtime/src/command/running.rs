//! The commands that run in one guest.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use forkyard_common::{Result, lock};
use forkyard_model::CommandId;
use forkyard_share::{BudgetAccount, BudgetCharge};

use super::handle::CommandHandle;
use crate::costs::{command_cost, no_capacity};

#[derive(Debug)]
pub struct RunningCommands {
    /// Those whose end is not on record yet.
    pub handles: Mutex<HashMap<CommandId, CommandHandle>>,
    /// What the session's commands have written.
    pub output_bytes: AtomicU64,
    /// Counted apart, since services never end and would leave the others no room.
    pub service_output_bytes: AtomicU64,
    /// When one last ended.
    pub last_end: AtomicU64,
    /// Pays for them.
    account: BudgetAccount,
}

impl RunningCommands {
    pub fn new(project: &BudgetAccount) -> Self {
        let (handles, output_bytes, service_output_bytes, last_end) = Default::default();
        Self { handles, output_bytes, service_output_bytes, last_end, account: project.part("commands") }
    }

    /// Refuses a command if the project is at its share, or else holds its room while it starts.
    pub fn admit(&self, args: &[String]) -> Result<BudgetCharge> {
        Ok(self.account.take(command_cost(args)).map_err(no_capacity)?)
    }

    pub fn service_runs(&self) -> Vec<CommandHandle> {
        lock(&self.handles).values().filter(|handle| is_service_run(handle)).cloned().collect()
    }

    pub fn are_all_services(&self) -> bool {
        lock(&self.handles).values().all(is_service_run)
    }

    /// Counts a command that runs.
    pub fn count(&self, args: &[String]) -> BudgetCharge {
        self.account.assume(command_cost(args))
    }
}

fn is_service_run(handle: &CommandHandle) -> bool {
    handle.with_record(|record| record.service.is_some())
}
