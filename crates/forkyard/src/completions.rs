//! `forkyard completions`.

use clap_complete::Shell;
use forkyard_cli::Reporter;
use serde_json::json;

pub fn print(shell: Shell, mut commands: clap::Command, reporter: Reporter) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut commands, "forkyard", &mut script);
    let script = String::from_utf8(script)?;
    reporter.result(&json!({ "script": script }), script.trim_end())
}
