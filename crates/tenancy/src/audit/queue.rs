//! The entries that are not in the database yet, and the bounds on them. No I/O and no clock.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::time::{Duration, Instant};

use forkyard_model::{AuditEntry, AuditOutcome, ProjectId};

/// Callers without a valid key get this many entries in each window, all together. The rest are counted.
const STRANGERS_PER_WINDOW: u32 = 60;
/// The same for each project's requests that were denied or failed, which cost a caller nothing to make.
const REFUSALS_PER_WINDOW: u32 = 2000;
const WINDOW: Duration = Duration::from_secs(60);
/// Reached while the database cannot be written, or cannot keep up.
const MAX_WAITING: usize = 100_000;

/// The entry of a request that is under way.
#[derive(Debug)]
pub struct DraftEntry {
    pub entry: AuditEntry,
    /// It is recorded only if it is denied.
    pub routine: bool,
    /// Its key or token was valid.
    pub authenticated: bool,
    /// Its project has no room for records, and so gets no more entries than strangers do.
    pub is_rationed: bool,
}

#[derive(Debug, Default)]
pub struct AuditQueue {
    drafts: HashMap<u64, DraftEntry>,
    last_draft: u64,
    closed: bool,
    waiting: VecDeque<AuditEntry>,
    written: u64,
    window_ends: Option<Instant>,
    /// In this window, by project. Strangers have none.
    refusals: HashMap<Option<ProjectId>, u32>,
    skipped: u64,
    overflowed: u64,
}

impl AuditQueue {
    /// Gives the draft's number, unless the server is stopping.
    pub fn begin(&mut self, draft: DraftEntry) -> Option<u64> {
        if self.closed {
            return None;
        }
        self.last_draft += 1;
        self.drafts.insert(self.last_draft, draft);
        Some(self.last_draft)
    }

    pub fn draft(&mut self, number: u64) -> Option<&mut DraftEntry> {
        self.drafts.get_mut(&number)
    }

    /// If the request gets an entry, gives its place among all that ever waited.
    pub fn finish(
        &mut self,
        number: u64,
        stamp: impl Fn(AuditEntry) -> AuditEntry,
        now: Instant,
    ) -> Option<u64> {
        let DraftEntry { entry, routine, authenticated, is_rationed } = self.drafts.remove(&number)?;
        if routine && entry.outcome != AuditOutcome::Denied {
            return None;
        }
        let project = entry.actor.as_ref().filter(|_| authenticated).map(|actor| actor.project_id.clone());
        let refused = matches!(entry.outcome, AuditOutcome::Denied | AuditOutcome::Failed);
        let is_bounded = !authenticated || is_rationed || (refused && project.is_some());
        let most = if project.is_some() && !is_rationed { REFUSALS_PER_WINDOW } else { STRANGERS_PER_WINDOW };
        if is_bounded && !self.admits(project, most, now) {
            self.skipped += 1;
        } else if self.waiting.len() >= MAX_WAITING {
            self.overflowed += 1;
        } else {
            self.waiting.push_back(stamp(entry));
            return Some(self.written + self.waiting.len() as u64);
        }
        None
    }

    /// Finishes the requests under way as they stand, and begins no more.
    pub fn close(&mut self, stamp: impl Fn(AuditEntry) -> AuditEntry, now: Instant) {
        self.closed = true;
        for number in self.drafts.keys().copied().collect::<Vec<_>>() {
            self.finish(number, &stamp, now);
        }
    }

    /// Adds an entry for each count of requests that got none, if its time has come. Says how many wait.
    pub fn settle(&mut self, stamp: impl Fn(AuditEntry) -> AuditEntry, now: Instant) -> usize {
        if self.skipped > 0 && (self.closed || self.window_ends.is_some_and(|end| end <= now)) {
            self.waiting.push_back(stamp(tally(
                "audit.skip",
                AuditOutcome::Denied,
                mem::take(&mut self.skipped),
            )));
        }
        if self.overflowed > 0 && (self.closed || self.waiting.len() < MAX_WAITING) {
            let count = mem::take(&mut self.overflowed);
            self.waiting.push_back(stamp(tally("audit.overflow", AuditOutcome::Failed, count)));
        }
        self.waiting.len()
    }

    /// They stay until they are [`Self::written`].
    pub fn oldest(&self, count: usize) -> Vec<AuditEntry> {
        self.waiting.iter().take(count).cloned().collect()
    }

    pub fn written(&mut self, count: usize) {
        self.waiting.drain(..count);
        self.written += count as u64;
    }

    pub fn is_written(&self, place: u64) -> bool {
        place <= self.written
    }

    fn admits(&mut self, project: Option<ProjectId>, most: u32, now: Instant) -> bool {
        if self.window_ends.is_none_or(|end| end <= now) {
            self.window_ends = Some(now + WINDOW);
            self.refusals.clear();
        }
        let count = self.refusals.entry(project).or_default();
        *count = count.saturating_add(1);
        *count <= most
    }
}

/// An entry that still lacks its id and its time.
pub fn blank(action: String, outcome: AuditOutcome) -> AuditEntry {
    AuditEntry {
        id: String::new(),
        at: 0,
        actor: None,
        action,
        objects: Vec::new(),
        outcome,
        code: None,
        route: None,
        request_id: None,
        address: None,
        count: None,
    }
}

fn tally(action: &str, outcome: AuditOutcome, count: u64) -> AuditEntry {
    AuditEntry { count: Some(count), ..blank(action.to_owned(), outcome) }
}

#[cfg(test)]
mod tests {
    use std::convert::identity;

    use super::*;

    fn request(queue: &mut AuditQueue, authenticated: bool, now: Instant) {
        let entry = blank("file.read".to_owned(), AuditOutcome::Denied);
        let number =
            queue.begin(DraftEntry { entry, routine: false, authenticated, is_rationed: false }).unwrap();
        queue.finish(number, identity, now);
    }

    #[test]
    fn strangers_beyond_the_bound_are_counted_when_their_window_ends_and_crowd_out_no_key() {
        let (mut queue, start) = (AuditQueue::default(), Instant::now());
        (0..100).for_each(|_| request(&mut queue, false, start));
        request(&mut queue, true, start);
        assert_eq!(queue.settle(identity, start), 61);
        assert_eq!(queue.settle(identity, start + WINDOW), 62);
        assert_eq!(queue.oldest(62)[61].count, Some(40));
        request(&mut queue, false, start + WINDOW);
        assert_eq!(queue.settle(identity, start + WINDOW), 63);
    }

    #[test]
    fn a_projects_flood_of_refusals_leaves_room_for_anothers() {
        let (mut queue, now, noisy) = (AuditQueue::default(), Instant::now(), Some(ProjectId::random()));
        assert_eq!((0..3000).filter(|_| queue.admits(noisy.clone(), REFUSALS_PER_WINDOW, now)).count(), 2000);
        assert!(
            queue.admits(Some(ProjectId::random()), REFUSALS_PER_WINDOW, now)
                && queue.admits(None, STRANGERS_PER_WINDOW, now)
        );
        assert!(queue.admits(noisy, REFUSALS_PER_WINDOW, now + WINDOW));
    }

    #[test]
    fn an_overflow_is_owned_up_to_once_there_is_room() {
        let (mut queue, now) = (AuditQueue::default(), Instant::now());
        (0..MAX_WAITING + 3).for_each(|_| request(&mut queue, true, now));
        assert_eq!(queue.settle(identity, now), MAX_WAITING);
        queue.written(MAX_WAITING);
        queue.settle(identity, now);
        let [entry] = queue.oldest(2).try_into().unwrap();
        assert_eq!((entry.action.as_str(), entry.count), ("audit.overflow", Some(3)));
    }
}
