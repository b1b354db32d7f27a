//! Which tools a key may call, and what the audit log says of a call.

use forkyard_store::ProjectRecord;
use forkyard_tenancy::{Actor, Trail};
use forkyard_wire::{ApiError, AuditOutcome, Role};
use rmcp::model::{CallToolRequestParams, Tool};

#[derive(Clone)]
pub struct ToolCaller {
    pub actor: Actor,
    pub trail: Trail,
}

impl ToolCaller {
    /// Records the call, and refuses it unless the key may make it.
    pub async fn admit(
        &self,
        project: &ProjectRecord,
        tool: &Tool,
        request: &CallToolRequestParams,
    ) -> Result<(), ApiError> {
        self.note(tool, request);
        self.permit(tool)
            .inspect_err(|refusal| self.trail.conclude(AuditOutcome::Denied, Some(refusal.code)))?;
        let admitted = self.trail.admit(project, &self.actor).await.map_err(ApiError::from);
        admitted.inspect_err(|refusal| self.trail.conclude(AuditOutcome::Failed, Some(refusal.code)))
    }

    /// A tool is taken to have an effect unless it declares that it has none.
    pub fn permit(&self, tool: &Tool) -> Result<(), ApiError> {
        let read_only = tool.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true));
        self.actor.require(if read_only { Role::Read } else { Role::Run })
    }

    /// Every call of a tool is audited, with the arguments that name objects and no others.
    fn note(&self, tool: &Tool, request: &CallToolRequestParams) {
        self.trail.doing(audit_action(&tool.name));
        for (kind, argument) in [("sandbox", "sandbox"), ("sandbox", "base"), ("command", "commandId")] {
            if let Some(name) = request.arguments.as_ref().and_then(|all| all.get(argument)?.as_str()) {
                self.trail.concerning(kind, name);
            }
        }
    }
}

/// A tool's action in the audit log: that of the route which does the same.
fn audit_action(tool: &str) -> String {
    let action = match tool {
        "create_sandbox" => "sandbox.create",
        "delete_sandbox" => "sandbox.delete",
        "fork" => "sandbox.fork",
        "explain" => "sandbox.explain",
        "stop_sandbox" => "session.stop",
        "pause_sandbox" => "sandbox.pause",
        "resume_sandbox" => "sandbox.resume",
        "set_service" => "service.set",
        "remove_service" => "service.delete",
        "run" => "command.run",
        "wait_command" => "command.read",
        "kill_command" => "command.kill",
        "read_file" => "file.read",
        "write_file" => "file.write",
        "list_files" => "file.list",
        "diff" => "file.diff",
        other => return format!("mcp.{other}"),
    };
    action.to_owned()
}
