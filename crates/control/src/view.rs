//! Records as callers see them.

use forkyard_store::{
    CommandRecord, ImageRecord, PulledImage, SandboxRecord, SessionRecord, SnapshotRecord, TemplateRecord,
};
use forkyard_wire::{Command, Image, Sandbox, SandboxReply, Session, Snapshot, SnapshotStatus, Template};

use crate::settings::MIB;
use crate::{Config, clock, previews};

/// Older clients need a runtime even in a session that was made from an image.
const STAND_IN_RUNTIME: &str = "node24";
/// Vercel's command line refuses a session without this. Nothing listens on it.
const INTERACTIVE_PORT: u16 = 26661;

impl Config {
    pub(crate) fn sandbox(&self, record: SandboxRecord) -> Sandbox {
        let SandboxRecord { machine, settings, mounts, totals, .. } = record;
        Sandbox {
            name: record.name,
            status: record.status,
            current_session_id: record.current_session,
            current_snapshot_id: record.current_snapshot,
            persistent: settings.persistent,
            held: record.held.then_some(true),
            forked_from: record.lineage.map(|lineage| lineage.parent),
            engine: settings.engine,
            vcpus: settings.vcpus,
            memory: self.memory_of(settings.vcpus) / MIB,
            runtime: machine.runtime.filter(|_| machine.reference.is_none()),
            image: machine.reference,
            cwd: machine.cwd,
            timeout: settings.timeout,
            tags: Some(settings.tags).filter(|tags| !tags.is_empty()),
            mounts: (!mounts.is_empty())
                .then(|| mounts.into_iter().map(|(path, mount)| (path.to_string(), mount)).collect()),
            region: settings.region,
            failover_regions: settings.failover_regions,
            network_policy: settings.policy,
            secrets: Some(settings.secrets).filter(|secrets| !secrets.is_empty()),
            snapshot_expiration: settings.snapshot_expiration,
            keep_last_snapshots: settings.keep_last_snapshots,
            expiry_notification_lead_time: settings.expiry_notification_lead_time,
            created_at: record.created_at,
            updated_at: record.updated_at,
            status_updated_at: record.status_updated_at,
            expires_at: record.expires_at,
            total_ingress_bytes: totals.ingress_bytes,
            total_egress_bytes: totals.egress_bytes,
            total_active_cpu_duration_ms: totals.cpu_ms,
            total_duration_ms: totals.duration_ms,
        }
    }

    pub(crate) fn reply(&self, sandbox: SandboxRecord, current: SessionRecord) -> SandboxReply {
        SandboxReply {
            routes: previews::routes(&self.previews, &sandbox),
            sandbox: self.sandbox(sandbox),
            session: session(current),
            resumed: None,
        }
    }
}

pub fn session(record: SessionRecord) -> Session {
    let stopped = record.stopped.as_ref();
    Session {
        status: record.status(),
        node_id: record.node,
        stop_reason: record.stop.map(|stop| stop.reason),
        requested_stop_at: record.stop.map(|stop| stop.requested_at),
        stopped_at: stopped.map(|stopped| stopped.at),
        snapshotted_at: stopped.filter(|stopped| stopped.snapshot.is_some()).map(|stopped| stopped.at),
        duration: stopped.map(|stopped| stopped.at.saturating_sub(record.started_at)),
        active_cpu_duration_ms: stopped.map(|stopped| stopped.cpu_ms),
        network_transfer: stopped.map(|stopped| stopped.transfer),
        id: record.id,
        project_id: record.project,
        source_sandbox_name: record.sandbox_name,
        source_snapshot_id: record.source_snapshot,
        engine: record.engine,
        vcpus: record.vcpus,
        memory: record.memory_bytes / MIB,
        region: record.region,
        runtime: record.machine.runtime.unwrap_or_else(|| STAND_IN_RUNTIME.to_owned()),
        cwd: record.machine.cwd,
        interactive_port: INTERACTIVE_PORT,
        network_policy: record.policy,
        timeout: record.timeout,
        requested_at: record.created_at,
        created_at: record.created_at,
        started_at: record.started_at,
        updated_at: record.updated_at,
    }
}

pub fn snapshot(record: SnapshotRecord) -> Snapshot {
    Snapshot {
        status: if record.is_usable(clock::for_expiry()) {
            SnapshotStatus::Created
        } else {
            SnapshotStatus::Deleted
        },
        expires_at: record.expires_at(),
        held: record.is_held().then_some(true),
        safe: None,
        recovered: record.recovered.then_some(true),
        origin: record.origin,
        id: record.id,
        source_session_id: record.session,
        parent_id: record.parent,
        creation_method: record.method,
        region: record.region,
        size_bytes: record.size_bytes,
        created_at: record.created_at,
        updated_at: record.updated_at,
        last_used_at: record.last_used_at,
    }
}

pub fn command(record: CommandRecord, args: Vec<String>) -> Command {
    Command {
        id: record.id,
        sandbox_id: record.session.clone(),
        session_id: record.session,
        name: record.program,
        args,
        cwd: record.cwd,
        started_at: record.started_at,
        exit_code: record.ending.map(|ending| ending.exit_code),
        duration_ms: record.ending.map(|ending| ending.duration_ms),
        end_reason: record.ending.map(|ending| ending.reason),
        signal: record.ending.and_then(|ending| ending.signal),
        output_truncated: record.truncated.then_some(true),
    }
}

pub fn image(name: String, record: ImageRecord) -> Image {
    Image {
        name,
        digest: record.digest,
        size_bytes: record.size_bytes,
        created_at: record.created_at,
        pulled: false,
    }
}

/// Its time is the pull's, which says nothing of whether another project had the image before.
pub fn pulled_image(pulled: PulledImage, record: ImageRecord) -> Image {
    Image { created_at: pulled.pulled_at, pulled: true, ..image(pulled.reference, record) }
}

pub fn template(record: TemplateRecord) -> Template {
    Template {
        name: record.name,
        snapshot_id: record.snapshot,
        hash: record.hash,
        created_at: record.created_at,
    }
}
