//! Reading the record of a session's connections.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Result, blocking, or_absent};
use forkyard_model::{ApiError, Connection, ConnectionList, ConnectionQuery, Pagination, SessionId, Verdict};
use forkyard_runtime::{CROWDED_BYTES, Guests};
use forkyard_storage::{OutputAccess, OutputDirectory};
use forkyard_store::{ProjectRecord, SessionRecord};

const MAX_DENIALS: usize = 200;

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

#[derive(Debug, new)]
pub struct ConnectionLog {
    guests: Arc<Guests>,
    output: Arc<OutputDirectory>,
    output_access: Arc<OutputAccess>,
}

impl ConnectionLog {
    pub async fn list(
        &self,
        project: &ProjectRecord,
        id: &SessionId,
        query: &ConnectionQuery,
    ) -> Result<ConnectionList> {
        let (size, verdict) = (query.size()?, query.verdict);
        let offset = query.cursor.as_deref().map_or(Ok(0), str::parse::<u32>);
        let offset = offset.or(Err(ApiError::invalid("cursor", "it is not one that this list gave out")))?;
        self.output_access.require(project, id, "connections are").await?;
        let wanted =
            move |connection: &Connection| verdict.is_none_or(|verdict| connection.verdict == verdict);
        let guest = self.guests.get(id);
        // First, so that a connection that ends meanwhile is shown twice rather than not at all.
        let open = guest.iter().flat_map(|guest| guest.link.open_connections()).filter(wanted).collect();
        let Excerpt { connections, next, is_crowded } = self.excerpt(id, offset.into(), size, wanted).await?;
        Ok(ConnectionList {
            pagination: Pagination { count: connections.len(), next: next.map(|offset| offset.to_string()) },
            connections,
            open,
            truncated: is_crowded || guest.is_some_and(|guest| guest.journal.has_lost_entries()),
        })
    }

    /// The session's connections and lookups that began within `during` and were denied.
    pub async fn denials(&self, session: &SessionRecord, during: RangeInclusive<u64>) -> Result<Denials> {
        let guest = self.guests.get(&session.id);
        if let Some(guest) = &guest {
            guest.journal.flush().await;
        }
        let path = self.output.journal_path(&session.id);
        let denials = blocking(move || or_absent(read_denials(&path, &during))).await;
        let mut denials = denials.during("read a session's connections")?;
        denials.is_incomplete |= guest.is_some_and(|guest| guest.journal.has_lost_entries());
        Ok(denials)
    }

    async fn excerpt(
        &self,
        session: &SessionId,
        offset: u64,
        limit: usize,
        wanted: impl Fn(&Connection) -> bool + Send + 'static,
    ) -> Result<Excerpt> {
        if let Some(guest) = self.guests.get(session) {
            guest.journal.flush().await;
        }
        let path = self.output.journal_path(session);
        let excerpt = blocking(move || or_absent(read(&path, offset, limit, wanted))).await;
        excerpt.during("read a session's connections")
    }
}
