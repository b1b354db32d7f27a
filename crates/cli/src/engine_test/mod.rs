//! `forkyard engine test`: runs the checks in order, reports each, and removes what they made.

mod checks;

use std::pin::pin;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use clap::Args;
use forkyard_wire::{Engine, defuse};
use serde::Serialize;
use serde_json::json;

use self::checks::{EngineCheck, TestSandboxes};
use crate::client::Client;
use crate::parse::word;
use crate::reporter::{Reporter, notice};
use crate::signals::{Signals, finish_cleanup, status_after};

/// Enough for a machine that boots under emulation.
const CHECK_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug, Args)]
pub struct EngineTestArgs {
    /// container, gvisor or microvm
    #[arg(value_parser = word::<Engine>)]
    name: Engine,
    /// Start from an image that the server has, with a shell, dd, dmesg, grep and the like [default: default]
    #[arg(long)]
    image: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CheckResult {
    name: &'static str,
    ok: bool,
    /// What was found, or the cause of the failure.
    detail: String,
    duration_ms: u128,
}

impl EngineTestArgs {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, reporter: Reporter) -> anyhow::Result<ExitCode> {
        let (client, engine) = (Client::from_environment()?, self.name);
        let mut signals = Signals::catch()?;
        let mut fixture = TestSandboxes::new(&client, engine, self.image);
        let mut outcomes = Vec::new();
        let ended = run_checks(&mut fixture, &mut signals, &mut outcomes, reporter).await;
        let removal = finish_cleanup(fixture.remove(), &mut signals).await.with_context(|| {
            format!("a sandbox may be left, for `forkyard rm --snapshots {}`", fixture.names().join(" "))
        });
        if let Err(error) = &removal {
            notice("warning", format_args!("{error:#}"));
        }
        if let Some(signal) = ended? {
            return Ok(status_after(signal).into());
        }

        let ok = removal.is_ok() && outcomes.iter().all(|outcome| outcome.ok);
        let start_ms = outcomes.first().filter(|start| start.ok).map(|start| start.duration_ms);
        let verdict = match start_ms {
            Some(start_ms) if ok => format!("{engine} works. A sandbox started in {start_ms} ms."),
            _ => format!("{engine} did not pass."),
        };
        let summary = json!({ "ok": ok, "engine": engine, "startMs": start_ms, "checks": outcomes });
        reporter.result(&summary, format_args!("\n{verdict}"))?;
        Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Goes on after a failure, unless no sandbox started. Gives the signal that cut it short, if one did.
async fn run_checks(
    fixture: &mut TestSandboxes<'_>,
    signals: &mut Signals,
    outcomes: &mut Vec<CheckResult>,
    reporter: Reporter,
) -> anyhow::Result<Option<u8>> {
    for check in EngineCheck::ALL {
        let began = Instant::now();
        let mut finding = pin!(async {
            let finding = tokio::time::timeout(CHECK_TIMEOUT, fixture.check(check)).await;
            finding.unwrap_or_else(|_| Err(anyhow!("no answer in {} s", CHECK_TIMEOUT.as_secs())))
        });
        let finding = tokio::select! {
            finding = &mut finding => finding,
            signal = signals.next() => {
                // The server goes on with what it was asked to make, which can be removed only once it exists.
                if check.creates() && let Err(error) = finish_cleanup(finding, signals).await {
                    notice("warning", format_args!("{}: {error:#}", check.name()));
                }
                return Ok(Some(signal));
            }
        };
        let (name, ok, duration_ms) = (check.name(), finding.is_ok(), began.elapsed().as_millis());
        let detail = finding.unwrap_or_else(|error| format!("{error:#}"));
        if !reporter.json {
            let mark = if ok { "ok" } else { "FAIL" };
            reporter
                .result(&(), format_args!("{mark:6}{name:12}{duration_ms:>6} ms  {}", defuse(&detail)))?;
        }
        outcomes.push(CheckResult { name, ok, detail, duration_ms });
        if !ok && matches!(check, EngineCheck::Start) {
            break;
        }
    }
    Ok(None)
}
