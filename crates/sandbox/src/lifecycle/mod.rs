//! A sandbox's transitions.
//!
//! ```text
//!            create, fork           stop, snapshot, deadline, agent's death
//! (nothing) ─────────────▶ running ─────────────────────────────────────────▶ stopping
//!     ▲                     ▲   │                                                │ halt, then keep
//!     │                     │   │ delete               resume                    ▼ or drop the disk
//!     │                     └───┼───────────────────────────────────────────── stopped
//!     └─────────────────────────┴────────────────────────────────────────────────┘ delete
//! ```
//!
//! A running sandbox can also be [paused](pause), and then leaves that state in the same ways.
//!
//! Each transition runs to its end in a task of its own, and holds the sandbox's lock, as a
//! [`LockedSandbox`](crate::LockedSandbox), from before it reads the records until after it has written them.
//!
//! One commit decides each. A boot or a snapshot is made first and recorded after; a deletion is
//! recorded first and carried out after. Either way a crash leaves only things that no record names,
//! which start-up [sweeps](forkyard_storage::Sweep) away.
//! A stop also records its intent, so that it is finished as it was asked.

pub mod adopt;
pub mod boot;
pub mod checkpoint;
pub mod clock_watch;
pub mod create;
pub mod delete;
pub mod end;
pub mod fork;
pub mod hold;
pub mod janitor;
pub mod make;
pub mod pause;
pub mod recover;
pub mod reserve;
pub mod resume;
pub mod services;
pub mod start;
pub mod stop;
pub mod supervise;
pub mod teardown;
pub mod update;
