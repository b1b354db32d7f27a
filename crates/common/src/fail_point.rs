//! Places where a test can have the server die, to show that start-up copes. Debug builds only.

/// Kills the process on the spot if `FORKYARD_FAIL_POINT` is `name`.
pub fn fail_point(name: &str) {
    if cfg!(debug_assertions) && std::env::var_os("FORKYARD_FAIL_POINT").is_some_and(|chosen| chosen == name)
    {
        let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}
