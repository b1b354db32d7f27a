//! Records as Vercel's API shows them.

use std::sync::Arc;

use derive_new::new;
use forkyard_runtime::CommandInfo;
use forkyard_sandbox::{SandboxInfo, SandboxLimits, SandboxQueries};
use forkyard_storage::{DriveInfo, Siblings, SnapshotInfo, SnapshotWalk};
use forkyard_store::{PreviewRecord, SandboxRecord, SessionRecord};
use forkyard_wire::{
    Command, CommandReply, Drive, DriveReply, MIB, Pagination, PreviewOrigin, Route, Sandbox, SandboxReply,
    Session, SessionReply, Snapshot, SnapshotNode, SnapshotStatus, SnapshotTree,
};

/// Older clients need a runtime even in a session that was made from an image.
const STAND_IN_RUNTIME: &str = "node24";
/// Vercel's command line refuses a session without this. Nothing listens on it.
const INTERACTIVE_PORT: u16 = 26661;

/// For the replies that depend on the server's settings, or on more than one record.
#[derive(Debug, new)]
pub struct Presenter {
    sandbox_queries: Arc<SandboxQueries>,
    limits: SandboxLimits,
    origin: PreviewOrigin,
}

impl Presenter {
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
            paused_at: record.paused_at,
            idle_pause: Some(settings.idle_pause).filter(|time| *time != 0),
            services: (!settings.services.is_empty())
                .then(|| settings.services.into_iter().map(|service| service.version.name).collect()),
            wake: settings.wake.then_some(true),
            engine: settings.engine,
            vcpus: settings.vcpus,
            memory: self.limits.memory_of(settings.vcpus) / MIB,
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

    pub(crate) fn reply(&self, info: SandboxInfo) -> SandboxReply {
        SandboxReply {
            routes: self.routes(&info.sandbox.previews),
            sandbox: self.sandbox(info.sandbox),
            session: session(info.session),
            resumed: None,
        }
    }

    /// Adds its sandbox's routes to a session.
    pub(crate) async fn session_reply(&self, record: SessionRecord) -> forkyard_common::Result<SessionReply> {
        let routes = self.routes(&self.sandbox_queries.previews_of(&record).await?);
        Ok(SessionReply { session: session(record), routes })
    }

    pub(crate) fn routes(&self, previews: &[PreviewRecord]) -> Vec<Route> {
        let route = |preview: &PreviewRecord| Route {
            url: self.origin.url(&preview.subdomain),
            subdomain: preview.subdomain.clone(),
            port: preview.port,
            private: preview.private.then_some(true),
        };
        previews.iter().map(route).collect()
    }
}

pub fn session(record: SessionRecord) -> Session {
    let (intent, stopped) = (record.state.intent(), record.state.end());
    Session {
        status: record.state.status(),
        paused_at: record.state.paused_at(),
        restored: record.is_restored.then_some(true),
        node_id: record.node,
        stop_reason: intent.map(|stop| stop.reason),
        requested_stop_at: intent.map(|stop| stop.requested_at),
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

pub fn snapshot(SnapshotInfo { record, is_usable, is_safe }: SnapshotInfo) -> Snapshot {
    Snapshot {
        status: if is_usable { SnapshotStatus::Created } else { SnapshotStatus::Deleted },
        expires_at: record.expires_at(),
        held: record.is_held().then_some(true),
        safe: is_safe,
        recovered: record.recovered.then_some(true),
        origin: record.origin,
        id: record.id,
        source_session_id: record.session,
        parent_id: record.parent,
        creation_method: record.method,
        region: record.region,
        size_bytes: record.size_bytes,
        memory_bytes: record.memory.map(|memory| memory.bytes),
        created_at: record.created_at,
        updated_at: record.updated_at,
        last_used_at: record.last_used_at,
    }
}

pub fn command(CommandInfo { record, args }: CommandInfo) -> Command {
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
        service: record.service.map(|service| service.name),
        continues: record.continues,
    }
}

pub fn command_reply(info: CommandInfo) -> CommandReply {
    command(info).into()
}

pub fn tree(SnapshotWalk { anchor, steps, next }: SnapshotWalk) -> SnapshotTree {
    let node = |siblings: Siblings| SnapshotNode {
        snapshot: snapshot(siblings.snapshot),
        count: format!("{}{}", siblings.others.len() + 1, if siblings.is_cut { "+" } else { "" }),
        siblings: siblings.others.into_iter().map(snapshot).collect(),
    };
    let pagination = Pagination { count: steps.len(), next: next.map(|id| id.to_string()) };
    SnapshotTree { anchor: node(anchor), snapshots: steps.into_iter().map(node).collect(), pagination }
}

pub fn drive(DriveInfo { record, writer }: DriveInfo) -> Drive {
    let (current_session_id, current_sandbox_name) =
        writer.map(|writer| (writer.session, writer.sandbox_name)).unzip();
    Drive {
        id: record.id,
        name: record.name,
        project_id: record.project,
        region: record.region,
        max_size_bytes: record.max_bytes,
        parent_drive_id: record.parent,
        root_drive_id: record.root,
        current_session_id,
        current_sandbox_name,
        created_at: record.created_at,
        updated_at: record.updated_at,
    }
}

pub fn drive_reply(info: DriveInfo) -> DriveReply {
    DriveReply { drive: drive(info) }
}
