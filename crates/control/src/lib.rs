//! The lifecycle of sandboxes, sessions and commands.
