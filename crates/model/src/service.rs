//! Services: commands that run whenever their sandbox does.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::check::{self, Checked, require};
use crate::{CommandId, CommandSpec, SessionId, check_name};

const MAX_SERVICES: usize = 32;
/// A sandbox's record has them all, and is read for each request to a preview.
const MAX_SERVICE_BYTES: usize = 64 * 1024;

#[skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceSpec {
    pub name: String,
    /// Looked up on `PATH`. It must stay in the foreground, since it is started again whenever it ends.
    pub command: String,
    pub args: Option<Vec<String>>,
    pub cwd: Option<String>,
    /// Laid over the sandbox's variables.
    pub env: Option<BTreeMap<String, String>>,
    pub sudo: Option<bool>,
    /// Visitors of this port's preview wait until it is open. Only `ports` gives a port a preview.
    pub port: Option<u16>,
}

/// A service as it stands. Its variables are not shown.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    pub name: String,
    pub command: String,
    pub args: Vec<String>,
    pub cwd: Option<String>,
    pub port: Option<u16>,
    pub state: ServiceState,
    /// The sandbox's latest session.
    pub session_id: SessionId,
    /// Its latest run in that session, which has logs and an explanation like any command.
    pub command_id: Option<CommandId>,
    /// How often it has been started again in that session.
    pub restarts: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ServiceState {
    /// Its port is not open yet.
    Starting,
    Running,
    /// It has ended, and is waiting to be started again.
    Restarting,
    /// Its sandbox has stopped.
    #[default]
    Stopped,
}

impl fmt::Display for ServiceState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl ServiceSpec {
    pub fn check(&self) -> Checked {
        check_name("name", &self.name)?;
        check::path("command", &self.command)?;
        check::arguments(self.args.as_deref().unwrap_or_default())?;
        self.cwd.iter().try_for_each(|cwd| check::path("cwd", cwd))?;
        self.env.iter().try_for_each(check::environment)?;
        check::within("port", self.port.map(u64::from), 1..=65_535)?;
        let env = self.env.iter().flatten().flat_map(|(name, value)| [name, value]);
        let bytes: usize = self.args.iter().flatten().chain(env).map(|text| text.len() + 1).sum();
        require(
            bytes <= MAX_SERVICE_BYTES,
            "args",
            format_args!("with `env` they are longer than {MAX_SERVICE_BYTES} bytes"),
        )
    }

    pub fn into_command(self) -> CommandSpec {
        CommandSpec {
            program: self.command,
            args: self.args.unwrap_or_default(),
            cwd: self.cwd,
            env: self.env.unwrap_or_default(),
            sudo: self.sudo == Some(true),
            timeout: None,
            has_stdin: false,
            is_awaited: false,
        }
    }
}

pub fn check_services(services: &[ServiceSpec]) -> Checked {
    require(
        services.len() <= MAX_SERVICES,
        "__services",
        format_args!("there are more than {MAX_SERVICES}"),
    )?;
    for (index, service) in services.iter().enumerate() {
        service
            .check()
            .map_err(|error| error.code.because(format_args!("In `__services[{index}]`: {error}")))?;
        for earlier in &services[..index] {
            require(
                earlier.name != service.name,
                "__services",
                format_args!("two are named '{}'", service.name),
            )?;
            let problem = format_args!("'{}' and '{}' have the same port", earlier.name, service.name);
            require(service.port.is_none() || earlier.port != service.port, "__services", problem)?;
        }
    }
    Ok(())
}

// Arguments and environment values must reach no log.
impl fmt::Debug for ServiceSpec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ServiceSpec").field("name", &self.name).finish_non_exhaustive()
    }
}
