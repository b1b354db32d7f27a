//! What the end of a command's output speaks of. The kernel counts none of it, but for forks under some engines.

use forkyard_model::Engine;

/// How the C library, Node, Python, Rust and Go report a write past a quota. In lower case, like all that follow.
const QUOTA: [&str; 6] =
    ["disk quota exceeded", "edquot", "error -122", "errno 122", "os error 122", "errno=122"];
const NO_SPACE: [&str; 5] =
    ["no space left on device", "enospc", "[errno 28]", "(os error 28)", "disk is full"];
/// These have the same error, and are no part of the pool.
const NOT_ON_DISK: [&str; 4] = ["/dev/shm", "/dev/full", "inotify", "file watchers"];
/// A connection that was cut, or that nobody answered.
const NETWORK: [&str; 13] = [
    "connection reset",
    "connection timed out",
    "econnreset",
    "etimedout",
    "eai_again",
    "broken pipe",
    "closed connection",
    "transfer closed",
    "empty reply",
    "unexpected eof",
    "socket hang up",
    "could not resolve",
    "failure in name resolution",
];
/// Runtimes size their heaps by the sandbox's memory, and give up before the kernel acts.
const MEMORY: [&str; 6] = [
    "out of memory",
    "memoryerror",
    "cannot allocate memory",
    "memory allocation of",
    "std::bad_alloc",
    "memory exhausted",
];
/// What a limit or the confinement can cause, though so can much else.
const REFUSALS: [&str; 8] = [
    "operation not permitted",
    "eperm",
    "function not implemented",
    "too many open files",
    "read-only file system",
    "connection refused",
    "network is unreachable",
    "certificate verify failed",
];
const CARRIAGE_RETURNS: [&str; 5] =
    [r"\r'", r"\r’", "^m: bad interpreter", "\r: not found", "\r: command not found"];

const NAMESPACES: [&str; 11] = [
    "bwrap: ",
    "bubblewrap",
    "unshare",
    "clone_new",
    "new namespace",
    "user namespace",
    "mount namespace",
    "network namespace",
    "pid namespace",
    "linux-sandbox",
    "no usable sandbox",
];
const FAILURES: [&str; 7] =
    ["not permitted", "no permission", "eperm", "namespace failed", "needs access", "not allow", "no usable"];
/// Docker, Podman, FUSE and `mount`.
const OWN_KERNEL: [&str; 13] = [
    "cannot clone: operation not permitted",
    "cannot re-exec process",
    "cannot connect to the docker daemon",
    "failed to connect to the docker api",
    "failed to start daemon",
    "[rootlesskit",
    "error during unshare(",
    "fuse: device not found",
    "failed to open /dev/fuse",
    "fuse device not found",
    "fusermount: mount failed",
    "fusermount3: mount failed",
    "failed to setup loop device",
];

#[derive(Clone, Copy, Debug, Default)]
pub struct Complaints {
    pub quota: bool,
    pub no_space: bool,
    pub network: bool,
    pub forks: bool,
    pub memory: bool,
    pub refusal: bool,
    pub line_ends: bool,
    /// The weakest engine that allows what was refused.
    pub needs: Option<Engine>,
}

impl Complaints {
    pub fn within(output: &[u8]) -> Self {
        let output = String::from_utf8_lossy(output).to_ascii_lowercase();
        let has = |words: &[&str]| mentions(&output, words);
        let has_line = |is_it: fn(&str) -> bool| output.lines().any(is_it);
        let needs_kernel = has(&OWN_KERNEL)
            || has_line(|line| line.starts_with("mount: ") && line.contains("permission denied"));
        let needs_namespace = has_line(|line| mentions(line, &NAMESPACES) && mentions(line, &FAILURES));
        Self {
            quota: has(&QUOTA),
            no_space: has_line(|line| mentions(line, &NO_SPACE) && !mentions(line, &NOT_ON_DISK)),
            network: has(&NETWORK),
            forks: has(&["cannot fork"])
                || (has(&["resource temporarily unavailable", "eagain"])
                    && has(&["fork", "spawn", "thread"])),
            memory: has(&MEMORY),
            refusal: has(&REFUSALS) || has(&NO_SPACE),
            line_ends: has(&CARRIAGE_RETURNS),
            needs: needs_kernel.then_some(Engine::Microvm).or(needs_namespace.then_some(Engine::Gvisor)),
        }
    }
}

fn mentions(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.contains(word))
}
