//! `forkyard completions`.

use clap_complete::Shell;
use serde_json::json;

use crate::report::Report;

pub fn print(shell: Shell, mut commands: clap::Command, report: Report) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut commands, "forkyard", &mut script);
    let script = String::from_utf8(script)?;
    report.result(&json!({ "script": script }), script.trim_end())
}
