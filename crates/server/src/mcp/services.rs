//! The tools that keep servers running.

use std::collections::BTreeMap;

use forkyard_wire::{Service, ServiceSpec};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::schemars::{self, JsonSchema};
use rmcp::{tool, tool_router};
use serde::Deserialize;

use super::{ToolResult, Tools};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SetService {
    /// The sandbox's name.
    sandbox: String,
    /// The service's name: letters, digits, hyphens and underscores.
    name: String,
    /// A bash script that stays in the foreground.
    command: String,
    /// By default the sandbox's working directory.
    cwd: Option<String>,
    env: Option<BTreeMap<String, String>>,
    /// Run as root.
    sudo: Option<bool>,
    /// The port that it listens on, for which visitors then wait.
    port: Option<u16>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListServices {
    /// The sandbox's name.
    sandbox: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RemoveService {
    /// The sandbox's name.
    sandbox: String,
    /// The service's name.
    name: String,
}

#[tool_router(router = for_services, vis = "pub(super)")]
impl Tools {
    /// Keep a server running: it starts now, at every resume and in every fork, and again whenever it ends.
    /// It replaces any service of the same name.
    #[tool(annotations(idempotent_hint = true))]
    async fn set_service(&self, Parameters(wanted): Parameters<SetService>) -> ToolResult {
        let SetService { sandbox, name, command, cwd, env, sudo, port } = wanted;
        let cwd = match cwd {
            Some(cwd) => Some(self.expand_home(&sandbox, cwd).await?),
            None => None,
        };
        let spec = ServiceSpec {
            name,
            command: "bash".to_owned(),
            args: Some(vec!["-c".to_owned(), command]),
            cwd,
            env,
            sudo,
            port,
        };
        Ok(describe(&self.services.service_catalog.set(self.project.clone(), sandbox, spec).await?))
    }

    /// List a sandbox's services. Give a service's command id to wait_command for its output, or to explain.
    #[tool(annotations(read_only_hint = true))]
    async fn list_services(
        &self,
        Parameters(ListServices { sandbox }): Parameters<ListServices>,
    ) -> ToolResult {
        Ok(describe(&self.services.service_catalog.list(&self.project, &sandbox).await?))
    }

    /// End a service, and start it no more.
    #[tool]
    async fn remove_service(
        &self,
        Parameters(RemoveService { sandbox, name }): Parameters<RemoveService>,
    ) -> ToolResult {
        Ok(describe(&self.services.service_catalog.remove(self.project.clone(), sandbox, name).await?))
    }
}

fn describe(services: &[Service]) -> String {
    let describe = |Service { name, state, restarts, command_id, .. }: &Service| {
        let command = command_id.as_ref().map(|id| format!(", command {id}")).unwrap_or_default();
        format!("{name}: {state}, {restarts} restarts{command}\n")
    };
    if services.is_empty() {
        "There are no services.".to_owned()
    } else {
        services.iter().map(describe).collect()
    }
}
