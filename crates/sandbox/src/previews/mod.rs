//! Previews: the addresses of a sandbox's declared ports, who may use them, and the way through to a port.

pub mod pass;
pub mod visits;
pub mod wake;
