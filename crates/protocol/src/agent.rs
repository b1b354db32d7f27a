//! What the server may ask of an agent, and how the keeper starts one.
//!
//! The agent listens and the server dials, speaking HTTP/2. Every request is a `POST` to one of the
//! paths in [`AgentCall`]. Success is 200; anything else carries a [`Refusal`]. Bodies are JSON unless
//! said otherwise. A new connection replaces the last one, and commands carry on across them.
//!
//! A *tunnel* to a terminal or a port is two calls with one id. The answer to the call that opens it is
//! its output, and the body of a [`AgentCall::Feed`] is its input. It closes when the server drops both. As one
//! call it could not be dropped while its input waited for a guest that does not read. Both carry their bytes
//! in [packets](crate::packet).

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Name;
use crate::engine::{MonitorSpec, Setuid, VmInit};
use crate::sensors::Sensors;
use crate::storage::DriveMount;

/// The version of this protocol. An agent outlives the server that started it, and lives on in saved memory, so a
/// server must keep speaking every version that was released.
pub const VERSION: u32 = 1;
/// The largest JSON request that an agent reads.
pub const MAX_REQUEST_BYTES: usize = 8 * 1024 * 1024;
/// The largest JSON answer that the server reads from an agent or a tool.
pub const MAX_ANSWER_BYTES: usize = 64 * 1024;
/// How much of one command's log an agent holds unacknowledged before it stops reading the pipes.
pub const LOG_WINDOW_BYTES: usize = 512 * 1024;
/// The most listening sockets that an agent reports.
pub const MAX_LISTENERS: usize = 1000;

/// The environment variable that holds the [`Invocation`], as JSON. Unlike an argument, it is hidden
/// from the guest, because the agent is not dumpable.
pub const INVOCATION_VARIABLE: &str = "FORKYARD_INVOCATION";
/// The descriptor of the listening socket, or of the line to a monitor. Any cgroup directories follow it.
pub const LISTENER_DESCRIPTOR: i32 = 3;

/// What the agent's executable is started to do.
///
/// The tools read standard input to its end and write one JSON `Result<_, Refusal>` to standard output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Invocation {
    /// Be a sandbox's PID 1.
    Serve { cgroups: CgroupLayout, sensors: Sensors },
    /// Be a sandbox's PID 1 under gVisor, reached over a line to its monitor.
    ServeGvisor { memory_bytes: u64, setuid: Setuid },
    /// Be the [monitor](crate::engine) of a sandbox with a kernel of its own, and listen in its agent's stead.
    Monitor { machine: MonitorSpec, sensors: Sensors, drives: Vec<DriveMount> },
    /// Be a virtual machine's init, which goes on as the next.
    Init(VmInit),
    /// Be a virtual machine's PID 1, with one cgroup of version 2, on a root that can hold only so many files open.
    ServeVm { open_files: u64 },
    /// Apply one OCI layer to `/`, and leave `/proc`, `/dev` and `/sys` as directories. The input is
    /// one line of JSON, a [`Layer`], and then the layer's bytes. Answers `()`.
    Unpack,
    /// Apply a cluster's layers to `/`. The input is their bytes, one after another. Answers `()`.
    Replay,
    /// Answer one [question](crate::inspect::Browse) about the files under `/`, in frames.
    Browse,
    /// Answer, in frames, [how two views differ](crate::inspect::Compare).
    Compare(crate::inspect::Layering),
    /// Answer, in frames, with the [saved memory](crate::memory::IMAGE_FILE) under `/`. The question is `()`.
    SendMemory,
    /// Write the input there. Answers `()`.
    ReceiveMemory,
}

/// How the agent puts each command into a leaf of its own beneath the limited group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CgroupLayout {
    /// Version 1: one directory for each hierarchy, the one with the memory controller first.
    Legacy { hierarchies: u8 },
    /// Version 2: one directory. The seccomp filter lets `clone3` through only with `clone_pass` as
    /// its unused third argument. That gives the agent `CLONE_INTO_CGROUP`, which avoids the RCU
    /// grace period of a move, while commands get `ENOSYS`.
    Unified { clone_pass: u64 },
    /// The kernel has none that count or limit anything.
    Absent,
}

impl CgroupLayout {
    pub fn clone_pass(self) -> Option<u64> {
        if let Self::Unified { clone_pass } = self { Some(clone_pass) } else { None }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Layer {
    /// The most that it may unpack to, headers and padding included.
    pub max_bytes: u64,
}

/// The paths that an agent serves. A command or a tunnel is named by an id of letters, digits and underscores.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AgentCall {
    /// No body; answers [`Hello`].
    Hello,
    /// [`Boot`]; answers `()`. Comes once, before any of the calls below.
    Boot,
    /// [`Spawn`]; answers [`Spawned`] once the program has been executed.
    Spawn(String),
    /// Follows a command's [log](crate::log). The request body is a stream of big-endian `u64` offsets: the
    /// first says where to start, and each says that all before it is stored. The answer is the log
    /// from there to its end. Once the end is acknowledged, the agent forgets the command.
    Follow(String),
    /// No body; answers `()`. The command's further output is dropped rather than logged.
    Mute(String),
    /// [`Signal`]; answers `()`.
    Signal(String),
    /// One line of JSON, a [`Stdin`], and then the bytes; answers [`StdinProgress`].
    Stdin(String),
    /// One line of JSON, an [`Extract`], and then a gzipped tar; answers `()`.
    Extract,
    /// [`ReadFile`]; answers the bytes. A failure midway resets the stream.
    ReadFile,
    /// [`MakeDirectory`]; answers `()`.
    MakeDirectory,
    /// [`Terminal`]; opens a tunnel, whose output is in the frames of a [log](crate::log).
    Terminal(String),
    /// [`WindowSize`]; answers `()`.
    Resize(String),
    /// [`Dial`]; opens a tunnel, whose output is what the port sends.
    Dial(String),
    /// A tunnel's input; answers `()` at its end.
    Feed(String),
    /// No body; answers the addresses of the listening TCP sockets.
    Listeners,
    /// No body; answers `()` once a kernel of the sandbox's own has handed all its writes to the host.
    Flush,
    /// No body; answers [`ProcessTable`].
    Processes,
    /// No body; answers whether a thread was found in a network namespace other than the sandbox's.
    NestedNetworks,
}

impl AgentCall {
    pub fn parse(path: &str) -> Option<Self> {
        let (name, command) = path.strip_prefix('/')?.split_once('/').unwrap_or((&path[1..], ""));
        let command = command.to_owned();
        Some(match name {
            "hello" => Self::Hello,
            "boot" => Self::Boot,
            "spawn" => Self::Spawn(command),
            "follow" => Self::Follow(command),
            "mute" => Self::Mute(command),
            "signal" => Self::Signal(command),
            "stdin" => Self::Stdin(command),
            "extract" => Self::Extract,
            "read-file" => Self::ReadFile,
            "make-directory" => Self::MakeDirectory,
            "terminal" => Self::Terminal(command),
            "resize" => Self::Resize(command),
            "dial" => Self::Dial(command),
            "feed" => Self::Feed(command),
            "listeners" => Self::Listeners,
            "flush" => Self::Flush,
            "processes" => Self::Processes,
            "nested-networks" => Self::NestedNetworks,
            _ => return None,
        })
    }
}

impl fmt::Display for AgentCall {
    fn fmt(&self, path: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hello => write!(path, "/hello"),
            Self::Boot => write!(path, "/boot"),
            Self::Spawn(command) => write!(path, "/spawn/{command}"),
            Self::Follow(command) => write!(path, "/follow/{command}"),
            Self::Mute(command) => write!(path, "/mute/{command}"),
            Self::Signal(command) => write!(path, "/signal/{command}"),
            Self::Stdin(command) => write!(path, "/stdin/{command}"),
            Self::Extract => write!(path, "/extract"),
            Self::ReadFile => write!(path, "/read-file"),
            Self::MakeDirectory => write!(path, "/make-directory"),
            Self::Terminal(tunnel) => write!(path, "/terminal/{tunnel}"),
            Self::Resize(tunnel) => write!(path, "/resize/{tunnel}"),
            Self::Dial(tunnel) => write!(path, "/dial/{tunnel}"),
            Self::Feed(tunnel) => write!(path, "/feed/{tunnel}"),
            Self::Listeners => write!(path, "/listeners"),
            Self::Flush => write!(path, "/flush"),
            Self::Processes => write!(path, "/processes"),
            Self::NestedNetworks => write!(path, "/nested-networks"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
}

/// Readies the guest's files and says who runs its commands.
#[derive(Clone, Serialize, Deserialize)]
pub struct Boot {
    /// Set on a disk's first boot: the files under `/usr/share/forkyard/layouts/NAME`, if the image
    /// has that directory, are copied over the root with their owners and modes.
    pub layout: Option<String>,
    /// The default user, as an image names it: `user`, `uid`, `user:group` or `uid:gid`.
    pub user: String,
    /// The default directory. It is made, for the default user, if it is missing.
    pub cwd: String,
    /// What every command starts with. `HOME`, `USER` and `LOGNAME` default to the user's.
    pub env: BTreeMap<String, String>,
    /// PEM certificates to add to the guest's trust store.
    pub certificates: Vec<String>,
    /// The same for the authority of the gateway, which also goes where Vercel's programs look for it.
    pub gateway_certificate: Option<String>,
    /// Where writable drives are mounted. Their top directories are given to the default user.
    pub drives: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Spawn {
    /// Looked up on the command's own `PATH`, with no shell.
    pub program: String,
    pub args: Vec<String>,
    /// Absolute, or relative to the default directory.
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    pub sudo: bool,
    /// Whether stdin is a pipe; otherwise it is `/dev/null`.
    pub stdin: bool,
    /// After this long the process group is killed.
    pub timeout_ms: Option<u64>,
    /// Whether the rest of the process group is killed when the process ends.
    #[serde(default)]
    pub ends_group: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spawned {
    /// The process id inside the sandbox.
    pub pid: u32,
}

/// `SIGKILL` goes to the process group, any other signal to the process alone.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Signal {
    pub number: i32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stdin {
    /// Where the bytes stand in the whole input; after all so far if absent. Bytes that were
    /// delivered before are skipped, so a request can be repeated, even after a close.
    pub offset: Option<u64>,
    pub close: bool,
    /// How long to wait for a process that does not read.
    #[serde(rename = "patience_ms")]
    pub timeout_ms: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StdinProgress {
    /// All the bytes that the process has accepted.
    pub total: u64,
    /// The wait ran out before the last byte.
    pub stalled: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extract {
    /// The absolute directory that entries are relative to.
    pub directory: String,
    /// The most bytes that the archive may unpack to, headers included.
    pub max_bytes: u64,
    /// Do as `tar` does: keep modification times, replace links, and set the modes of directories that exist.
    #[serde(default)]
    pub preserve: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadFile {
    /// Absolute.
    pub path: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MakeDirectory {
    /// Absolute.
    pub path: String,
    pub recursive: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terminal {
    /// All three of its standard streams are the terminal, and it has no timeout.
    pub spawn: Spawn,
    pub size: WindowSize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WindowSize {
    pub columns: u16,
    pub rows: u16,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Dial {
    /// On the guest's loopback.
    pub port: u16,
}

/// A sandbox's processes, those with the most memory first, as far as they fit an answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessTable {
    pub processes: Vec<GuestProcess>,
    pub truncated: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GuestProcess {
    pub pid: u32,
    pub parent: u32,
    pub user: Name,
    /// The kernel's letter.
    pub state: char,
    pub cpu_ms: u64,
    pub memory_bytes: u64,
    pub command: Name,
}

/// Why an agent or a tool did not do as asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    /// For the API's caller. It names the path or program, and ends in the system's own text.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusalKind {
    /// The program is missing, or cannot be executed.
    ExecutableNotFound,
    /// A bad directory, user, archive or other argument.
    Invalid,
    /// The archive unpacks to more than allowed.
    TooLarge,
    /// The file to read does not exist.
    FileNotFound,
    /// Any other failure of a file operation.
    File,
    /// The command is unknown or has exited.
    CommandGone,
    /// Stdin is closed, no longer read, or was never attached.
    StdinUnavailable,
    /// The offset, or a close, does not meet the bytes delivered.
    StdinOffset,
    /// The port takes no connections.
    NotListening,
    /// The sandbox is out of processes, memory or descriptors.
    Exhausted,
    /// A fault of the agent's own.
    Internal,
}

// These two hold environment values, which must reach no log.
impl fmt::Debug for Boot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Boot").field("user", &self.user).finish_non_exhaustive()
    }
}

impl fmt::Debug for Spawn {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Spawn").field("program", &self.program).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_parses_from_its_own_path() {
        let command_calls =
            [AgentCall::Spawn, AgentCall::Follow, AgentCall::Mute, AgentCall::Signal, AgentCall::Stdin];
        let tunnel_calls = [AgentCall::Terminal, AgentCall::Resize, AgentCall::Dial, AgentCall::Feed];
        let named_calls = command_calls.into_iter().chain(tunnel_calls).map(|call| call("cmd_1".to_owned()));
        let plain_calls = [
            AgentCall::Hello,
            AgentCall::Boot,
            AgentCall::Extract,
            AgentCall::ReadFile,
            AgentCall::MakeDirectory,
            AgentCall::Listeners,
            AgentCall::Flush,
            AgentCall::NestedNetworks,
            AgentCall::Processes,
        ];
        for call in named_calls.chain(plain_calls) {
            assert_eq!(AgentCall::parse(&call.to_string()), Some(call));
        }
        assert_eq!(AgentCall::parse(""), None);
        assert_eq!(AgentCall::parse("/other"), None);
    }
}
