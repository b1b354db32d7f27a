//! Guests that are started before anyone asks for them.
//!
//! A prepared sandbox has booted on an empty disk. A standby is a container that has no files yet, and so serves
//! any start: a fork, a resume, or a create from a template.
//!
//! Both have their limits in force. They belong to no project, the gateway refuses their traffic, and no command
//! has run in them. A start takes one for good, and nothing is ever put back. No record names them, so start-up
//! sweeps away any that a crash left.

use std::time::Duration;

pub mod demand;
pub mod pool;
pub mod standby;

/// Leaves the processors to the first command of the sandbox that was just taken.
const REFILL_DELAY: Duration = Duration::from_millis(100);
