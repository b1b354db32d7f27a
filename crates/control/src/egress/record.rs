//! The record of a session's connections: a file beside its output, which lasts as long as that does.
//!
//! Each entry is a line feed and then JSON. In that order, an entry that a crash cut short spoils no other.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use forkyard_store::{Project, SessionRecord};
use forkyard_wire::{
    ApiError, Code, Connection, ConnectionList, ConnectionQuery, Pagination, Protocol, SessionId, Verdict,
};

use super::transfer::TransferFile;
use crate::Control;
use crate::command::{blocking, or_absent};
use crate::error::{During, Result, refuse};
use crate::locks::lock;

/// About 150,000 entries. A full record takes no more.
const MAX_RECORD_BYTES: u64 = 32 << 20;
/// Beyond this it takes no more denials and lookups, which cost a guest nothing to cause.
const CROWDED_BYTES: u64 = MAX_RECORD_BYTES / 2;
/// How long entries gather before they are written.
const WRITE_DELAY: Duration = Duration::from_millis(500);
const MAX_DENIALS: usize = 200;

/// The writing end of a running session's record.
#[derive(Debug)]
pub struct Journal {
    path: Arc<Path>,
    state: Mutex<State>,
    writing: tokio::sync::Mutex<()>,
    pub transfer: TransferFile,
}

#[derive(Debug, Default)]
struct State {
    unwritten: Vec<u8>,
    /// As of the last write.
    file_size: u64,
    is_closed: bool,
    is_paused: bool,
    has_lost_entries: bool,
}

impl Journal {
    pub fn at(path: PathBuf, transfer: TransferFile) -> Self {
        Self { path: path.into(), state: Mutex::default(), writing: tokio::sync::Mutex::default(), transfer }
    }

    pub fn add(self: &Arc<Self>, connection: &Connection) {
        let carried_data = connection.verdict == Verdict::Allowed && connection.protocol != Protocol::Dns;
        let limit = if carried_data { MAX_RECORD_BYTES } else { CROWDED_BYTES };
        let mut state = lock(&self.state);
        state.has_lost_entries |= state.is_paused;
        if state.is_closed || state.is_paused || state.file_size + state.unwritten.len() as u64 >= limit {
            return;
        }
        if state.unwritten.is_empty() {
            let journal = Arc::clone(self);
            tokio::spawn(async move {
                tokio::time::sleep(WRITE_DELAY).await;
                journal.flush().await;
            });
        }
        state.unwritten.push(b'\n');
        serde_json::to_writer(&mut state.unwritten, connection).expect("a connection is plain fields");
    }

    /// Entries are dropped while its project has no room for them.
    pub fn set_paused(&self, is_paused: bool) {
        lock(&self.state).is_paused = is_paused;
    }

    /// Writes what is left, and takes no more.
    pub async fn close(&self) {
        lock(&self.state).is_closed = true;
        self.transfer.close().await;
        self.flush().await;
    }

    async fn flush(&self) {
        let _turn = self.writing.lock().await;
        let (entries, path) = (std::mem::take(&mut lock(&self.state).unwritten), Arc::clone(&self.path));
        if entries.is_empty() {
            return;
        }
        match blocking(move || append(&path, &entries)).await {
            Ok(size) => lock(&self.state).file_size = size,
            // The likely cause is a full disk, which must not also fill the log.
            Err(_) => lock(&self.state).has_lost_entries = true,
        }
    }
}

/// Gives the file's new size.
pub fn append(path: &Path, entries: &[u8]) -> io::Result<u64> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::options().append(true).create(true).open(path)?;
    if file.metadata()?.len() < MAX_RECORD_BYTES {
        file.write_all(entries)?;
    }
    Ok(file.metadata()?.len())
}

#[derive(Default)]
struct Excerpt {
    connections: Vec<Connection>,
    /// The offset of the first wanted entry that did not fit.
    next: Option<u64>,
    is_crowded: bool,
}

fn read(
    path: &Path,
    mut offset: u64,
    limit: usize,
    wanted: impl Fn(&Connection) -> bool,
) -> io::Result<Excerpt> {
    let mut file = File::open(path)?;
    let mut excerpt = Excerpt { is_crowded: file.metadata()?.len() >= CROWDED_BYTES, ..Excerpt::default() };
    file.seek(SeekFrom::Start(offset))?;
    for line in BufReader::new(file).split(b'\n') {
        let line = line?;
        if let Some(connection) = serde_json::from_slice(&line).ok().filter(&wanted) {
            if excerpt.connections.len() == limit {
                excerpt.next = Some(offset);
                break;
            }
            excerpt.connections.push(connection);
        }
        offset += line.len() as u64 + 1;
    }
    Ok(excerpt)
}

#[derive(Debug, Default)]
pub struct Denials {
    /// The last to end, in that order.
    pub latest: VecDeque<Connection>,
    pub total: usize,
    /// Some may never have been recorded.
    pub is_incomplete: bool,
}

fn read_denials(path: &Path, during: &RangeInclusive<u64>) -> io::Result<Denials> {
    let file = File::open(path)?;
    let mut denials =
        Denials { is_incomplete: file.metadata()?.len() >= CROWDED_BYTES, ..Denials::default() };
    let wanted = |entry: &Connection| entry.verdict == Verdict::Denied && during.contains(&entry.at);
    for line in BufReader::new(file).split(b'\n') {
        if let Some(denial) = serde_json::from_slice(&line?).ok().filter(wanted) {
            if denials.latest.len() == MAX_DENIALS {
                denials.latest.pop_front();
            }
            denials.latest.push_back(denial);
            denials.total += 1;
        }
    }
    Ok(denials)
}

impl Control {
    pub(super) fn journal_path(&self, session: &SessionId) -> PathBuf {
        self.output_directory().join(session.as_ref()).join("connections")
    }

    pub async fn connections(
        self: &Arc<Self>,
        project: &Project,
        id: &SessionId,
        query: &ConnectionQuery,
    ) -> Result<ConnectionList> {
        let (size, verdict) = (query.size()?, query.verdict);
        let offset = query.cursor.as_deref().map_or(Ok(0), str::parse::<u32>);
        let offset = offset.or(Err(ApiError::invalid("cursor", "it is not one that this list gave out")))?;
        if !self.has_output(project, &self.session_record(project, id).await?).await? {
            return refuse(Code::NotFound, "The session's connections are past the project's log retention.");
        }
        let wanted =
            move |connection: &Connection| verdict.is_none_or(|verdict| connection.verdict == verdict);
        let live = self.live(id);
        // First, so that a connection that ends meanwhile is shown twice rather than not at all.
        let open = live.iter().flat_map(|live| live.link.open_connections()).filter(wanted).collect();
        let Excerpt { connections, next, is_crowded } = self.excerpt(id, offset.into(), size, wanted).await?;
        Ok(ConnectionList {
            pagination: Pagination { count: connections.len(), next: next.map(|offset| offset.to_string()) },
            connections,
            open,
            truncated: is_crowded || live.is_some_and(|live| lock(&live.journal.state).has_lost_entries),
        })
    }

    /// The session's connections and lookups that began within `during` and were denied.
    pub(crate) async fn denials(
        &self,
        session: &SessionRecord,
        during: RangeInclusive<u64>,
    ) -> Result<Denials> {
        let live = self.live(&session.id);
        if let Some(live) = &live {
            live.journal.flush().await;
        }
        let path = self.journal_path(&session.id);
        let denials = blocking(move || or_absent(read_denials(&path, &during))).await;
        let mut denials = denials.during("read a session's connections")?;
        denials.is_incomplete |= live.is_some_and(|live| lock(&live.journal.state).has_lost_entries);
        Ok(denials)
    }

    async fn excerpt(
        &self,
        session: &SessionId,
        offset: u64,
        limit: usize,
        wanted: impl Fn(&Connection) -> bool + Send + 'static,
    ) -> Result<Excerpt> {
        if let Some(live) = self.live(session) {
            live.journal.flush().await;
        }
        let path = self.journal_path(session);
        let excerpt = blocking(move || or_absent(read(&path, offset, limit, wanted))).await;
        excerpt.during("read a session's connections")
    }
}
