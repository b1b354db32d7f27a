//! Sandboxes that are started before anyone asks for them.
//!
//! A prepared guest has booted on an empty disk, with its limits in force. It belongs to no
//! project, the gateway refuses its traffic, and no command has run in it. A create takes it
//! for good, and nothing is ever put back. No record names it, so start-up sweeps away any that a crash left.

pub mod demand;
pub mod pool;
