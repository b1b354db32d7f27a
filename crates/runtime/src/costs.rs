//! What the things that a project keeps open cost the server, and how much the server has.

use forkyard_model::{ApiError, Code};
use forkyard_share::{Budget, Cost, Shortage};
use rustix::process::{Resource, getrlimit};

/// Its socket, and a file or a download at a time.
pub const SANDBOX_COST: Cost = Cost { descriptors: 2, bytes: 64 << 10 };

/// Its spool file, the output that is on its way there, and its arguments.
pub fn command_cost(args: &[String]) -> Cost {
    let args: usize = args.iter().map(|arg| size_of::<String>() + arg.len()).sum();
    Cost { descriptors: 1, bytes: (256 << 10) + args as u64 }
}

pub fn server_budget(memory_bytes: u64) -> Budget {
    Budget::new(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX), memory_bytes)
}

pub fn no_capacity(shortage: Shortage) -> ApiError {
    Code::NoCapacity.because(shortage)
}
