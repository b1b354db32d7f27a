//! What a project decides about the traffic that leaves its sandboxes.

pub mod issuer;
pub mod rules;
