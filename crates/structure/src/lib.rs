//! Finds modules that depend on each other in a cycle.
//!
//! A module depends on its sibling if it, or a module beneath it, names anything in or beneath that sibling,
//! directly or through re-exports. A parent and its children may name each other, and `#[cfg(test)]` code
//! may name anything. Only paths are seen, so a method counts as a part of the module that defines its type.

mod cycles;
mod modules;

pub use cycles::{Cycle, module_cycles};
