//! The tasks that keep the [shares](super::StorageShares) in step with what is stored.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use forkyard_protocol::keeper::VolumeKind;
use forkyard_store::{DriveRecord, SessionRecord};
use forkyard_wire::{CommandId, ProjectId, SessionId};
use tokio::time::sleep;

use super::census::written_by;
use super::ledger::Part;
use crate::Control;
use crate::command::{blocking, or_absent};
use crate::error::{During, Result, log_failure};
use crate::keeper::volume;
use crate::live::Live;
use crate::locks::lock;

const ADJUST_INTERVAL: Duration = Duration::from_millis(100);
const RECOUNT_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// In the server's directory, once the volumes that were made before there were accounts are in theirs.
const ASSIGNED_FILE: &str = "volumes-assigned";
const JOURNALS: [&str; 2] = ["connections", "usage"];

/// Runs for as long as the keeper does.
pub async fn watch(control: Arc<Control>) {
    let adjust = repeat(ADJUST_INTERVAL, || async {
        control.storage.census.mark_active(running(&control).iter().map(|live| live.project.clone()));
        control.storage.census.adjust().await
    });
    let recount = repeat(RECOUNT_INTERVAL, || async {
        measure_journals(&control).await?;
        control.storage.census.recount().await
    });
    let take_stock = async {
        log_failure(take_stock(&control).await);
    };
    tokio::select! {
        biased;
        () = control.keeper.closed() => {}
        _ = async { tokio::join!(adjust, recount, take_stock) } => {}
    }
}

async fn repeat<F: Future<Output = Result<()>>>(pause: Duration, work: impl Fn() -> F) {
    loop {
        let outcome = work().await;
        // A keeper that is being released fails requests too. By then this task has ended.
        sleep(if outcome.is_ok() { pause } else { RETRY_AFTER }).await;
        log_failure(outcome);
    }
}

fn running(control: &Control) -> Vec<Arc<Live>> {
    lock(&control.live).values().cloned().collect()
}

/// Finds what earlier servers left.
async fn take_stock(control: &Control) -> Result<()> {
    let sessions = control.store.unfinished_sessions(control.node()).await?;
    for session in &sessions {
        if let Some(live) = control.live(&session.id) {
            log_failure(control.volume_limits.adopt(session, &live).await);
        }
    }
    for id in control.sessions_with_output().await? {
        let Some(session) = control.store.get::<SessionRecord>(&id).await? else { continue };
        let directory = control.output_directory().join(id.as_ref());
        let add = |mut sums: [u64; 2], entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            let is_command = entry.file_name().to_string_lossy().parse::<CommandId>().is_ok();
            sums[usize::from(!is_command)] += entry.metadata()?.len();
            Ok(sums)
        };
        let sums = blocking(move || {
            or_absent(fs::read_dir(directory).and_then(|mut all| all.try_fold([0; 2], add)))
        });
        let [commands, journals] = sums.await.during("measure a session's output")?;
        note(control, &session.project, &id, Part::Commands, commands);
        note(control, &session.project, &id, Part::Journals, journals);
    }
    let marker = control.directory.join(ASSIGNED_FILE);
    if !marker.exists() {
        assign_earlier_volumes(control, &sessions).await?;
        tokio::fs::write(marker, "").await.during("note that the volumes have accounts")?;
    }
    Ok(())
}

async fn assign_earlier_volumes(control: &Control, sessions: &[SessionRecord]) -> Result<()> {
    let mut volumes: HashMap<ProjectId, Vec<_>> = HashMap::new();
    for session in sessions {
        volumes.entry(session.project.clone()).or_default().extend(written_by(session));
    }
    // A node's snapshots are copies, which it drops when it needs the room.
    if control.node().is_none() {
        for snapshot in control.store.kept_snapshots().await? {
            volumes.entry(snapshot.project).or_default().push((VolumeKind::Snapshot, volume(snapshot.id)));
        }
        for drive in control.store.all::<DriveRecord>().await? {
            volumes.entry(drive.project).or_default().push((VolumeKind::Drive, drive.volume));
        }
    }
    for (project, volumes) in volumes {
        // One at a time, since each is read whole.
        for volume in volumes {
            control.storage.census.assign(&project, &[volume], true).await?;
        }
    }
    Ok(())
}

async fn measure_journals(control: &Control) -> Result<()> {
    let (sessions, output) = (running(control), control.output_directory());
    let measure = move || {
        let size = |live: &Live, name| {
            fs::metadata(output.join(live.id.as_ref()).join(name)).map_or(0, |file| file.len())
        };
        let sum = |live: &Live| JOURNALS.iter().map(|name| size(live, name)).sum::<u64>();
        Ok(sessions.into_iter().map(|live| (sum(&live), live)).collect::<Vec<_>>())
    };
    for (bytes, live) in blocking(measure).await.during("measure the sessions' journals")? {
        note(control, &live.project, &live.id, Part::Journals, bytes);
        live.journal.set_paused(!control.storage.has_journal_room(&live.project));
    }
    Ok(())
}

/// Files only grow until their directory goes, which may have happened since they were measured.
fn note(control: &Control, project: &ProjectId, session: &SessionId, part: Part, bytes: u64) {
    if bytes > 0 {
        lock(&control.storage.census.ledger)
            .update_output(project, session, part, |counted| counted.max(bytes));
        if !control.output_directory().join(session.as_ref()).exists() {
            control.storage.forget_output(session);
        }
    }
}
