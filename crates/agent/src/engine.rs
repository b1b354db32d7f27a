//! What an agent does differently under each engine. Each engine's module has its profile, and `main` chooses one.

pub struct EngineProfile {
    /// Whether each command leads a session, and not only a process group.
    pub starts_sessions: bool,
    /// Whether the kernel discards the line that Ctrl-C or Ctrl-Z interrupts.
    pub discards_interrupted_line: bool,
    /// Whether the kernel hangs up a terminal's foreground when the session's leader ends.
    pub hangs_up_foreground: bool,
    /// Whether an empty cgroup is sure to stay as it was made, and so can be kept for the next command.
    pub reuses_leaves: bool,
    /// Hands the host all that the guest has written.
    pub flush: fn(),
    /// Runs when the guest is booted again, as one that was prepared or restored is.
    pub after_second_boot: fn(),
}

impl EngineProfile {
    /// On Linux, with cgroups that the guest cannot reach and files that are the host's own.
    pub const LINUX: Self = Self {
        starts_sessions: true,
        discards_interrupted_line: true,
        hangs_up_foreground: true,
        reuses_leaves: true,
        flush: rustix::fs::sync,
        after_second_boot: || {},
    };
}
