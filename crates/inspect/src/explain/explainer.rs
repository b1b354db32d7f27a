//! Picking the failure, and gathering the evidence.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use forkyard_common::{Records, Result, clock, refuse};
use forkyard_model::{
    Code, CommandId, EndReason, ExplainQuery, Explanation, SessionId, SortOrder, StopReason,
};
use forkyard_runtime::{GaugeReader, Guests};
use forkyard_sandbox::{ConnectionLog, Denials};
use forkyard_storage::{OutputAccess, OutputDirectory};
use forkyard_store::{
    Act, Attachment, CommandRecord, History, PageRequest, ProjectRecord, Reading, SandboxRecord,
    SessionRecord, SnapshotRecord, Store,
};

use super::case::{Case, CommandRun, LostSnapshot};
use super::complaints::Complaints;
use super::{advice, facts, judge, missing};

/// How many of a session's newest commands are searched for a failure.
const COMMANDS_SEARCHED: u32 = 100;
/// The time between the two readings of a command that is still running.
const WATCHED_FOR: Duration = Duration::from_millis(250);

/// A case with the records that it was made from.
pub(super) struct Inquiry {
    pub sandbox: SandboxRecord,
    pub session: SessionRecord,
    pub command: Option<CommandRecord>,
    /// The end of the command's output, if that is kept.
    pub output: Option<Vec<u8>>,
    pub case: Case,
}

/// What there is to explain.
struct Incident {
    session: SessionRecord,
    command: Option<CommandRecord>,
    other_failure: Option<CommandId>,
}

impl Inquiry {
    pub fn explanation(&self) -> Explanation {
        let (cause, confidence) = judge::judge(&self.case);
        Explanation {
            sandbox: self.sandbox.name.clone(),
            session_id: self.session.id.clone(),
            command_id: self.command.as_ref().map(|command| command.id.clone()),
            class: cause.class(),
            cause,
            confidence,
            inference: advice::inference(&self.case, (cause, confidence)).to_owned(),
            facts: facts::facts(&self.case),
            missing: missing::missing(&self.case, cause),
            next_step: advice::next_step(&self.case, cause),
        }
    }
}

#[derive(Debug, new)]
pub struct Explainer {
    store: Store,
    guests: Arc<Guests>,
    gauges: Arc<GaugeReader>,
    output: Arc<OutputDirectory>,
    output_access: Arc<OutputAccess>,
    connections: Arc<ConnectionLog>,
}

impl Explainer {
    /// Neither resumes nor alters anything.
    pub async fn explain(
        &self,
        project: &ProjectRecord,
        name: &str,
        query: &ExplainQuery,
    ) -> Result<Explanation> {
        Ok(self.inquire(project, name, query).await?.explanation())
    }

    /// The session in which one of a sandbox's commands ran.
    pub async fn session_of_command(
        &self,
        project: &ProjectRecord,
        name: &str,
        id: &CommandId,
    ) -> Result<SessionId> {
        Ok(self.named_incident(&self.store.sandbox_record(&project.id, name).await?, id).await?.session.id)
    }

    pub(super) async fn inquire(
        &self,
        project: &ProjectRecord,
        name: &str,
        query: &ExplainQuery,
    ) -> Result<Inquiry> {
        let sandbox = self.store.sandbox_record(&project.id, name).await?;
        let current = self.store.session_record(project, &sandbox.current_session).await?;
        let lost_snapshot =
            if current.stopped().is_some() { self.lost_snapshot(&sandbox).await? } else { None };
        let Incident { session, command, other_failure } = match &query.command_id {
            Some(id) => self.named_incident(&sandbox, id).await?,
            None => self.latest_incident(current, lost_snapshot.as_ref()).await?,
        };
        let has_expired = !self.output_access.is_readable(project, &session).await?;
        let (mut run, output) = match &command {
            Some(command) => {
                let output = self.output.tail(project, &session, command).await?;
                (Some(self.run_of(command, output.as_deref()).await), output)
            }
            None => (None, None),
        };
        let period = run.as_ref().map(|run| (run.started_at, run.ended_at));
        let (from, to) = period.unwrap_or((session.created_at, clock::now()));
        let denials = if has_expired {
            Denials::default()
        } else {
            self.connections.denials(&session, from..=to).await?
        };
        if let Some((run, output)) = run.as_mut().zip(output.as_deref().map(String::from_utf8_lossy)) {
            let is_named = |name: &Option<String>| name.as_ref().is_some_and(|name| output.contains(name));
            run.named_denial =
                denials.latest.iter().rposition(|it| is_named(&it.host) || is_named(&it.address));
        }
        let case = Case {
            sandbox: sandbox.name.clone(),
            vcpus: session.vcpus,
            memory_bytes: session.memory_bytes,
            engine: session.engine,
            session_timeout: session.timeout,
            has_drives: session.drives.iter().any(Attachment::is_writable),
            stop: session.stop().map(|stop| stop.reason),
            has_saved_memory: session.saved_as.is_some(),
            lost_snapshot,
            command: run,
            other_failure,
            interventions: self.store.interventions(&session.id, command.as_ref().map(|it| &it.id)).await?,
            denials,
            has_expired,
        };
        Ok(Inquiry { sandbox, session, command, output, case })
    }

    async fn lost_snapshot(&self, sandbox: &SandboxRecord) -> Result<Option<LostSnapshot>> {
        let Some(id) = &sandbox.current_snapshot else { return Ok(Some(LostSnapshot::NeverMade)) };
        let snapshot = self.store.get::<SnapshotRecord>(id).await?;
        let usable = snapshot.is_some_and(|snapshot| snapshot.is_usable(clock::for_expiry()));
        Ok((!usable).then(|| LostSnapshot::DeletedOrExpired(id.clone())))
    }

    async fn named_incident(&self, sandbox: &SandboxRecord, id: &CommandId) -> Result<Incident> {
        if let Some(command) = self.store.get::<CommandRecord>(id).await?
            && let Some(session) = self.store.get::<SessionRecord>(&command.session).await?
            && session.sandbox == sandbox.id
        {
            return Ok(Incident { session, command: Some(command), other_failure: None });
        }
        refuse(Code::NotFound, format_args!("There is no command {id} in the sandbox '{}'.", sandbox.name))
    }

    /// The last thing that went wrong. Clients resume a sandbox unasked, so while all is well in a running
    /// session, the one before it is looked at too.
    async fn latest_incident(&self, current: SessionRecord, lost: Option<&LostSnapshot>) -> Result<Incident> {
        let commands = self.store.commands(&current.id, newest(COMMANDS_SEARCHED)).await?.records;
        if let Some(LostSnapshot::DeletedOrExpired(_)) = lost {
            let other_failure =
                commands.into_iter().find(|command| went_wrong(&current, command)).map(|command| command.id);
            return Ok(Incident { session: current, command: None, other_failure });
        }
        if let Some(incident) = trouble_in(&current, &commands) {
            return Ok(incident);
        }
        let running = current.stop().is_none();
        let (project, sandbox) = (&current.project, Some(&current.sandbox));
        let earlier = History { project, sandbox, since: None, until: Some(current.created_at) };
        if running
            && let Some(previous) =
                self.store.history::<SessionRecord>(earlier, newest(1)).await?.records.pop()
        {
            let commands = self.store.commands(&previous.id, newest(COMMANDS_SEARCHED)).await?.records;
            let acts = self.store.interventions(&previous.id, None).await?;
            if let Some(incident) = trouble_in(&previous, &commands) {
                return Ok(incident);
            } else if acts.iter().any(|found| matches!(found.act, Act::NodeLoss { .. })) {
                return Ok(Incident { session: previous, command: None, other_failure: None });
            }
        }
        let command = commands.into_iter().next().filter(|_| running);
        Ok(Incident { session: current, command, other_failure: None })
    }

    async fn run_of(&self, command: &CommandRecord, output: Option<&[u8]>) -> CommandRun {
        let mut evidence = command.evidence.clone();
        if command.ending.is_none() {
            evidence.readings = self.watch(command).await;
        }
        let by_duration = command.ending.map(|ending| command.started_at + ending.duration_ms);
        CommandRun {
            started_at: command.started_at,
            ended_at: evidence.ended_at.or(by_duration).unwrap_or_else(clock::now),
            timeout: command.timeout,
            ending: command.ending,
            evidence,
            complaints: output.filter(|_| !command.truncated).map(Complaints::within),
            is_truncated: command.truncated,
            named_denial: None,
        }
    }

    async fn watch(&self, command: &CommandRecord) -> Vec<Reading> {
        let Some(guest) = self.guests.get(&command.session) else { return Vec::new() };
        let first = self.gauges.take_reading(&guest).await;
        tokio::time::sleep(WATCHED_FOR).await;
        first.into_iter().chain(self.gauges.take_reading(&guest).await).collect()
    }
}

/// A session's end comes after all its commands, so if nobody asked for it, it is the latest trouble.
fn trouble_in(session: &SessionRecord, newest_first: &[CommandRecord]) -> Option<Incident> {
    let failed = newest_first.iter().find(|command| went_wrong(session, command));
    let command = match session.stop().map(|stop| stop.reason) {
        Some(StopReason::Timeout | StopReason::Exited | StopReason::Memory) => {
            newest_first.iter().find(|command| {
                command
                    .ending
                    .is_some_and(|end| matches!(end.reason, EndReason::SessionTimeout | EndReason::Lost))
            })
        }
        _ => Some(failed?),
    };
    let other_failure = failed.map(|failed| &failed.id).filter(|id| command.is_none_or(|it| it.id != **id));
    Some(Incident {
        session: session.clone(),
        command: command.cloned(),
        other_failure: other_failure.cloned(),
    })
}

/// A stop is no failure of a command that starts again, or carries on, in the next session.
fn went_wrong(session: &SessionRecord, command: &CommandRecord) -> bool {
    let comes_back = command.service.is_some() || session.saved_as.is_some();
    command.ending.is_some_and(|ending| {
        ending.exit_code != 0 && !(comes_back && ending.reason == EndReason::SessionStopped)
    }) || command.evidence.memory_kills.is_some_and(|kills| kills > 0)
        || command.truncated
}

fn newest(size: u32) -> PageRequest<'static> {
    PageRequest { size, order: SortOrder::Desc, cursor: None }
}
