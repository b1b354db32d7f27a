//! The request that names or builds a template, and its replies.

use forkyard_model::check::{self, require};
use forkyard_model::{ApiError, BuildStep, FileSpec, SnapshotId, Template, TemplateSpec};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::{CommandRequest, SandboxRequest};

const MAX_STEPS: usize = 200;
const DEFAULT_MODE: u32 = 0o644;

/// Either `snapshotId`, or `steps` with an optional `sandbox`.
#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TemplateRequest {
    pub snapshot_id: Option<SnapshotId>,
    pub steps: Option<Vec<Step>>,
    /// The sandbox that the steps run in.
    pub sandbox: Option<SandboxRequest>,
    /// After the steps, start the services, and keep every process with the files.
    #[serde(rename = "__memory")]
    pub memory: Option<bool>,
}

/// A command that must exit with 0, or files to write.
#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(untagged, try_from = "serde_json::Value")]
pub enum Step {
    Files(Files),
    Command(CommandRequest),
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Files {
    pub files: Vec<StepFile>,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StepFile {
    pub path: String,
    pub content: String,
    /// 420, which is 0644, by default.
    pub mode: Option<u32>,
}

// Deciding the kind first gives an error that names the field, which trying each in turn would not.
impl TryFrom<serde_json::Value> for Step {
    type Error = serde_json::Error;

    fn try_from(step: serde_json::Value) -> serde_json::Result<Self> {
        match step.get("files") {
            Some(_) => serde_json::from_value(step).map(Self::Files),
            None => serde_json::from_value(step).map(Self::Command),
        }
    }
}

impl TemplateRequest {
    pub fn into_spec(self) -> Result<TemplateSpec, ApiError> {
        require(
            self.snapshot_id.is_some() != self.steps.is_some(),
            "steps",
            "give either them or `snapshotId`",
        )?;
        if let Some(sandbox) = &self.sandbox {
            require(self.steps.is_some(), "sandbox", "it goes with `steps`")?;
            require(sandbox.name.is_none(), "sandbox.name", "the build names its own sandbox")?;
            require(sandbox.persistent != Some(true), "sandbox.persistent", "the build deletes its sandbox")?;
        }
        if let Some(snapshot) = self.snapshot_id {
            require(self.memory.is_none(), "__memory", "it goes with `steps`")?;
            return Ok(TemplateSpec::Snapshot(snapshot));
        }
        let sandbox = self.sandbox.unwrap_or_default().into_spec()?.into();
        let steps = self.steps.unwrap_or_default();
        require(steps.len() <= MAX_STEPS, "steps", format_args!("there are more than {MAX_STEPS}"))?;
        let steps = steps.into_iter().enumerate().map(|(index, step)| {
            step.into_spec().map_err(|error| error.code.because(format_args!("In `steps[{index}]`: {error}")))
        });
        Ok(TemplateSpec::Build {
            sandbox,
            steps: steps.collect::<Result<_, _>>()?,
            keeps_memory: self.memory == Some(true),
        })
    }
}

impl Step {
    fn into_spec(self) -> Result<BuildStep, ApiError> {
        match self {
            Self::Command(command) => {
                require(command.attach_stdin != Some(true), "attachStdin", "a step has no input")?;
                require(command.wait != Some(false), "wait", "every step is waited for")?;
                require(command.logs != Some(true), "logs", "only a failed step's output is shown")?;
                command.into_spec().map(BuildStep::Run)
            }
            Self::Files(Files { files }) => files
                .into_iter()
                .map(|file| {
                    check::path("path", &file.path)?;
                    require(
                        !file.path.starts_with("~/"),
                        "path",
                        "`~` is not expanded; write the whole path",
                    )?;
                    check::within("mode", file.mode.map(u64::from), 0..=0o7777)?;
                    Ok(FileSpec {
                        path: file.path,
                        content: file.content,
                        mode: file.mode.unwrap_or(DEFAULT_MODE),
                    })
                })
                .collect::<Result<_, _>>()
                .map(BuildStep::Write),
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TemplateReply {
    pub template: Template,
    /// Whether this request ran the steps. Only when putting a template.
    pub built: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TemplateList {
    pub templates: Vec<Template>,
}
