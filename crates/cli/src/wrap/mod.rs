//! `forkyard wrap`: becomes a program whose Node and Python processes have their Vercel SDK pointed at a server.

mod preloads;

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Context;

use self::preloads::Preloads;
use crate::client::Client;
use crate::os::process::{self, PATH_LIST_SEPARATOR};
use crate::reporter::Reporter;

/// The preloads supply credentials. A process that escapes them is left with none, and so cannot use Vercel.
const VERCEL_CREDENTIALS: [&str; 6] = [
    "VERCEL_AUTH_TOKEN",
    "VERCEL_OIDC_TOKEN",
    "VERCEL_OIDC_TOKEN_FILE",
    "VERCEL_PROJECT_ID",
    "VERCEL_TEAM_ID",
    "VERCEL_TOKEN",
];

/// The statuses that a shell gives.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Debug, clap::Args)]
pub struct WrapArgs {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl WrapArgs {
    /// Returns only if the program could not be started.
    pub fn run(self, reporter: Reporter) -> anyhow::Result<ExitCode> {
        // A missing key is reported once and at once, rather than by each process that needs it.
        Client::from_environment()?;
        let preloads = Preloads::unpack()?;
        let (program, arguments) = self.command.split_first().context("name a program to run")?;

        let mut command = process::command(program);
        for name in VERCEL_CREDENTIALS {
            command.env_remove(name);
        }
        command
            .args(arguments)
            .env("NODE_OPTIONS", prepend(format!("--import={}", preloads.node), " ", "NODE_OPTIONS"))
            .env("PYTHONPATH", prepend(preloads.python, PATH_LIST_SEPARATOR.0, "PYTHONPATH"));
        let error = process::exec(&mut command);

        let status = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE };
        reporter.failure(&anyhow::Error::new(error).context(format!("could not run {}", program.display())));
        Ok(ExitCode::from(status))
    }
}

/// An empty variable adds nothing, since to Python an empty entry means the working directory.
fn prepend(first: impl Into<OsString>, separator: &str, variable: &str) -> OsString {
    match env::var_os(variable) {
        Some(rest) if !rest.is_empty() => [first.into(), rest].join(OsStr::new(separator)),
        _ => first.into(),
    }
}
