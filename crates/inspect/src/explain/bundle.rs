//! A report to share. Each field is picked by name, so that nothing added to a record can leak into it.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Records, Result, clock};
use forkyard_model::{BundleQuery, ExplainQuery};
use forkyard_protocol::agent::VERSION;
use forkyard_store::{ProjectRecord, Sealer, Store};
use serde_json::{Value, json};

use super::explainer::Explainer;

#[derive(Debug, new)]
pub struct Bundler {
    store: Store,
    sealer: Arc<Sealer>,
    explainer: Arc<Explainer>,
    disk_limit: u64,
    output_limit: u64,
    max_processes: u32,
}

impl Bundler {
    pub async fn bundle(
        &self,
        project: &ProjectRecord,
        name: &str,
        query: &ExplainQuery,
        wanted: BundleQuery,
    ) -> Result<Value> {
        let inquiry = self.explainer.inquire(project, name, query).await?;
        let (sandbox, session, case) = (&inquiry.sandbox, &inquiry.session, &inquiry.case);
        let stopped = session.stopped();
        let mut bundle = json!({
            "createdAt": clock::now(),
            "versions": {
                "forkyard": env!("CARGO_PKG_VERSION"),
                "agentProtocol": VERSION,
                "kernel": rustix::system::uname().release().to_string_lossy(),
                "image": self.store.image_record(&session.machine.image).await.ok().map(|image| image.digest),
            },
            "explanation": inquiry.explanation(),
            "sandbox": {
                "name": sandbox.name,
                "status": sandbox.status,
                "persistent": sandbox.settings.persistent,
                "held": sandbox.held,
                "currentSnapshotId": sandbox.current_snapshot,
                "createdAt": sandbox.created_at,
            },
            "session": {
                "id": session.id,
                "status": session.state.status(),
                "stopReason": case.stop,
                "sourceSnapshotId": session.source_snapshot,
                "startedAt": session.started_at,
                "stoppedAt": stopped.map(|stopped| stopped.at),
            },
            "limits": {
                "vcpus": session.vcpus,
                "memoryBytes": session.memory_bytes,
                "processes": self.max_processes,
                "diskBytes": self.disk_limit,
                "outputBytes": self.output_limit,
                "sessionTimeout": session.timeout,
            },
            "usage": {
                "cpuMs": stopped.map(|stopped| stopped.cpu_ms),
                "networkTransfer": stopped.map(|stopped| stopped.transfer),
                "readings": case.command.as_ref().map(|run| &run.evidence.readings),
                "atFailure": case.command.as_ref().map(|run| run.evidence.at_failure),
                "projectRoom": case.command.as_ref().map(|run| run.evidence.storage),
            },
            "denied": case.denials.latest,
        });
        let Some(record) = &inquiry.command else { return Ok(bundle) };
        let command = &mut bundle["command"];
        *command = json!({
            "id": record.id,
            "startedAt": record.started_at,
            "timeout": record.timeout,
            "durationMs": record.ending.map(|ending| ending.duration_ms),
            "exitCode": record.ending.map(|ending| ending.exit_code),
            "signal": record.ending.and_then(|ending| ending.signal),
            "endReason": record.ending.map(|ending| ending.reason),
            "outputTruncated": record.truncated,
        });
        if wanted.arguments {
            let args: Vec<String> = self.sealer.unseal(&record.id, &record.args)?;
            (command["name"], command["args"], command["cwd"]) =
                (json!(record.program), json!(args), json!(record.cwd));
        }
        if wanted.output {
            command["output"] = json!(inquiry.output.as_deref().map(String::from_utf8_lossy));
        }
        Ok(bundle)
    }
}
