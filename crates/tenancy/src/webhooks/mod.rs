//! Webhooks. Each has a task of its own, so a slow receiver holds up no other.

pub mod catalog;
pub mod sender;
pub mod signature;
