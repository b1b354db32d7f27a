//! The lifecycle of sandboxes, and what callers do with one that runs.
//!
//! Every method that reaches a record takes the caller's project, and treats another project's objects as missing.
//!
//! An operation that needs several locks takes them in this order, whichever services own them: a receipt's, a
//! template build's, a template's, a sandbox's, a snapshot's record, its use, its volume, a drive's, a project's quota.
//! A turn at saving or restoring memory comes after them all.

#![expect(clippy::too_many_arguments, reason = "a constructor takes each service that its own needs")]

mod access;
mod activity;
mod attach;
mod commands;
mod connections;
mod files;
mod launch;
mod lifecycle;
mod limits;
mod locks;
mod memory;
mod placement;
mod ports;
mod prepared;
mod previews;
mod queries;
mod resolve;
mod sealed;
mod services;
mod source;
mod state;
mod terminals;

pub use access::GuestAccess;
pub use activity::ActivityMonitor;
pub use attach::GuestAttacher;
pub use commands::follower::Followers;
pub use commands::runner::Commands;
pub use commands::spawn::Spawner;
pub use connections::{ConnectionLog, Denials};
pub use files::GuestFiles;
pub use launch::Launcher;
pub use lifecycle::adopt::Adopter;
pub use lifecycle::boot::Booter;
pub use lifecycle::checkpoint::Checkpointer;
pub use lifecycle::clock_watch::ClockWatch;
pub use lifecycle::create::Creator;
pub use lifecycle::delete::Deleter;
pub use lifecycle::end::SessionEnder;
pub use lifecycle::fork::Forker;
pub use lifecycle::hold::Holds;
pub use lifecycle::janitor::{Janitor, TIDY_INTERVAL};
pub use lifecycle::make::SandboxMaker;
pub use lifecycle::pause::Pauser;
pub use lifecycle::recover::Recovery;
pub use lifecycle::reserve::Reserver;
pub use lifecycle::resume::Resumer;
pub use lifecycle::services::ServiceCatalog;
pub use lifecycle::start::Starter;
pub use lifecycle::stop::{StoppedSandbox, Stopper};
pub use lifecycle::supervise::Supervisor;
pub use lifecycle::teardown::Teardown;
pub use lifecycle::update::Updater;
pub use limits::SandboxLimits;
pub use locks::{LockedSandbox, SandboxInfo, SandboxLocks};
pub use memory::carried::CommandCarrier;
pub use memory::fit::require_saveable;
pub use memory::loans::MemoryLoans;
pub use memory::restore::MemoryRestorer;
pub use memory::save::MemorySaver;
pub use placement::{Membership, Peer, Placement, SingleServer};
pub use ports::Ports;
pub use prepared::pool::PreparedPool;
pub use prepared::standby::StandbyPool;
pub use previews::visits::{Preview, Previews};
pub use previews::wake::VisitorWaker;
pub use queries::SandboxQueries;
pub use resolve::SpecResolver;
pub use services::runner::ServiceRunner;
pub use source::fetch::SourceFetcher;
pub use terminals::{TerminalFrame, TerminalInput, TerminalOutput, TerminalPermit, Terminals};
