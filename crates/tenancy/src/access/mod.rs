//! Who is calling, and how far their role reaches.
//!
//! A key or an outside issuer's token leads to one project record, which is one environment of a project,
//! and to an [`Actor`](crate::Actor). All other code sees the objects of that project record alone. Roles above `admin`
//! widen only what this module manages: teams, projects and keys.

pub mod actor;
pub mod authenticate;
pub mod issuer;
pub mod key_set;
pub mod keys;
pub mod lock;
pub mod oidc;
pub mod projects;
pub mod teams;
pub mod token;
