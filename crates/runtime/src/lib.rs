//! Running guests: the server's clients of the keeper and of the agents, slots, engines and tool sandboxes.

mod agent;
mod command;
mod costs;
mod engine;
mod guest;
mod host;
mod keeper;
mod metrics;
mod monitor;
mod slots;
mod tools;
mod usage;

pub use agent::{AgentClient, AgentError, Outflow, Tunnel, line};
pub use command::ending::{cut_short, reported};
pub use command::handle::{CommandHandle, CommandInfo, CommandOutput, CommandProgress};
pub use command::log::{CommandLog, frames};
pub use command::spool::{Spool, repair_spool, spool_size, spool_tail};
pub use costs::{no_capacity, server_budget};
pub use engine::{driver_of, require_at_least};
pub use guest::gauges::{GAUGE_TIMEOUT, GaugeReader};
pub use guest::ingress::MAX_TERMINALS;
pub use guest::journal::{CROWDED_BYTES, Journal, append_entries};
pub use guest::registry::Guests;
pub use guest::state::{Guest, stopping};
pub use guest::transfer::{TransferFile, read_transfer};
pub use host::ThisHost;
pub use keeper::{KeeperClient, tenant, volume};
pub use metrics::{MemoryStep, Metrics, ServerLevels};
pub use monitor::MonitorClient;
pub use slots::{SlotPermit, Slots};
pub use tools::output::{Download, ToolFrame, ToolOutput, read_frame};
pub use tools::runner::{TOOL_TIMEOUT, ToolBounds, ToolRunner};
pub use usage::UseGuard;
