//! `forkyard doctor`.

use std::path::Path;
use std::process::ExitCode;

use forkyard_cli::Reporter;
use forkyard_keeper::{Check, Engines};
use serde_json::json;

pub fn run(data_dir: &Path, engines: &Engines, reporter: Reporter) -> anyhow::Result<ExitCode> {
    let checks = forkyard_keeper::doctor(Some(data_dir), engines);
    let ok = checks.iter().all(|check| check.ok);
    let verdict = if ok { "This host can run sandboxes." } else { "This host cannot run sandboxes yet." };
    let lines: String = checks.iter().map(describe).collect();
    reporter.result(&json!({ "ok": ok, "checks": checks }), format_args!("{lines}\n{verdict}"))?;
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(check: &Check) -> String {
    let mark = if check.ok { "ok" } else { "FAIL" };
    let fix = check.fix.as_ref().map(|fix| format!("{:6}fix: {fix}\n", "")).unwrap_or_default();
    format!("{mark:6}{:18}{}\n{fix}", check.name, check.detail)
}
