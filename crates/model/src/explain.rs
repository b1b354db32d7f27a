//! Why a command or a sandbox failed.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::{IntoParams, ToSchema};

use crate::{CommandId, SessionId};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct ExplainQuery {
    /// A command of any of the sandbox's sessions. By default, the last thing that went wrong.
    #[param(value_type = Option<String>)]
    pub command_id: Option<CommandId>,
}

/// What a bundle has only on request.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct BundleQuery {
    /// Add the command's program, arguments and directory.
    #[serde(default)]
    pub arguments: bool,
    /// Add the last 64 KiB of its output.
    #[serde(default)]
    pub output: bool,
}

/// It quotes no program, argument, variable or output. Its sentences are for people, and may change.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub sandbox: String,
    pub session_id: SessionId,
    /// Absent if it is about the sandbox as a whole.
    pub command_id: Option<CommandId>,
    pub class: FailureClass,
    pub cause: FailureCause,
    pub confidence: Confidence,
    /// What the facts are taken to mean.
    pub inference: String,
    pub facts: Vec<Fact>,
    /// Evidence that would bear on the inference, and that is not on record.
    pub missing: Vec<String>,
    pub next_step: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureClass {
    /// Nothing has failed.
    None,
    ProgramExit,
    Lifecycle,
    PersistenceOrRetry,
    ResourceLimit,
    IsolationOrNetwork,
    Platform,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureCause {
    None,
    /// The program chose its exit code.
    Exit,
    /// A signal from inside the sandbox, such as a crash.
    Signal,
    /// A signal that was sent through the API.
    Killed,
    CommandTimeout,
    SessionTimeout,
    SessionStopped,
    SnapshotMissing,
    Memory,
    ProcessLimit,
    DiskFull,
    /// The project's quota `storageBytes` refused a write, or cut the output.
    StorageQuota,
    /// The same for the server's storage, or the project's share of it.
    StorageShortage,
    /// The session's output limit cut the output.
    OutputLimit,
    CpuThrottled,
    /// The host ran short of something, and ended the sandbox or one of its processes.
    HostShortage,
    /// The sandbox's engine refuses the namespaces, mounts or devices that the program needs.
    NamespaceDenied,
    ConnectionDenied,
    LookupDenied,
    ServerRestart,
    /// The sandbox died or broke its agent.
    SandboxDied,
    /// Its node lost its lease, and what was only there is gone.
    NodeLost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    /// The facts state the cause.
    Certain,
    /// The facts point to it, but do not tie it to the command's end.
    Likely,
    /// One fact suggests it.
    Possible,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Fact {
    pub source: FactSource,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum FactSource {
    /// Recorded outside the sandbox.
    Host,
    /// Reported from inside the sandbox, whose root could have forged it.
    Guest,
}

impl FailureCause {
    pub fn class(self) -> FailureClass {
        match self {
            Self::None => FailureClass::None,
            Self::Exit | Self::Signal => FailureClass::ProgramExit,
            Self::Killed | Self::CommandTimeout | Self::SessionTimeout | Self::SessionStopped => {
                FailureClass::Lifecycle
            }
            Self::SnapshotMissing => FailureClass::PersistenceOrRetry,
            Self::Memory
            | Self::ProcessLimit
            | Self::DiskFull
            | Self::StorageQuota
            | Self::StorageShortage
            | Self::OutputLimit
            | Self::CpuThrottled
            | Self::HostShortage => FailureClass::ResourceLimit,
            Self::NamespaceDenied | Self::ConnectionDenied | Self::LookupDenied => {
                FailureClass::IsolationOrNetwork
            }
            Self::ServerRestart | Self::SandboxDied | Self::NodeLost => FailureClass::Platform,
        }
    }
}

/// As the command line prints it and as a model reads it.
impl fmt::Display for Explanation {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        let command = self.command_id.as_ref().map(|id| format!(", command {id}")).unwrap_or_default();
        writeln!(text, "{}\n", self.inference)?;
        writeln!(text, "About:      sandbox {}, session {}{command}", self.sandbox, self.session_id)?;
        writeln!(text, "Class:      {}", words(self.class))?;
        writeln!(text, "Cause:      {}", words(self.cause))?;
        writeln!(text, "Confidence: {}\n\nFacts:", words(self.confidence))?;
        for fact in &self.facts {
            let mark = if fact.source == FactSource::Guest { " (reported by the guest)" } else { "" };
            writeln!(text, "  - {}{mark}", fact.text)?;
        }
        if !self.missing.is_empty() {
            writeln!(text, "\nNot known:")?;
            self.missing.iter().try_for_each(|gap| writeln!(text, "  - {gap}"))?;
        }
        write!(text, "\nNext: {}", self.next_step)
    }
}

/// A variant's name in the API, with spaces.
fn words(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().replace('_', " ")
}
