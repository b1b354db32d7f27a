//! The part of a command's log that the server has not yet stored.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;

use bytes::{Buf, Bytes};
use forkyard_protocol::agent::LOG_WINDOW_BYTES;
use forkyard_protocol::log::{Frame, HEADER_BYTES, MAX_PAYLOAD_BYTES};
use futures_util::{Stream, stream};
use tokio::sync::watch;

use crate::refusal::{Result, invalid};

/// What all logs together may hold, so that many commands cannot fill the agent's memory while no server reads.
const BUDGET_BYTES: usize = 8 * 1024 * 1024;
/// What a log may hold even when the others have used the budget up, so that it waits on nobody else.
const GUARANTEED_BYTES: usize = 4096;
/// Small frames are joined up to this size, so that the pieces cost little beside their bytes.
const JOINED_BYTES: usize = 4096;

/// The bytes that all logs hold.
pub type LogBudget = Rc<Cell<usize>>;

#[derive(Clone)]
pub struct LogBuffer(watch::Sender<Window>);

#[derive(Default)]
struct Window {
    /// The offset of the first byte held.
    start: u64,
    held: usize,
    /// The bytes, in pieces that readers share rather than copy.
    pieces: VecDeque<Bytes>,
    muted: bool,
    ended: bool,
    budget: LogBudget,
}

impl LogBuffer {
    pub fn new(budget: LogBudget) -> Self {
        Self(watch::Sender::new(Window { budget, ..Window::default() }))
    }

    /// Waits for room, and says how many bytes of output may be appended.
    pub async fn room(&self) -> usize {
        // A log without room holds bytes of its own, so an acknowledgement of its own will wake it.
        self.0.subscribe().wait_for(|window| window.room() > 0).await.map_or(0, |window| window.room())
    }

    pub fn append(&self, frame: Frame<'_>) {
        self.0.send_modify(|window| window.append(frame));
    }

    pub fn mute(&self) {
        self.0.send_modify(|window| window.muted = true);
    }

    /// Lets go of all before `offset`.
    pub fn acknowledge(&self, offset: u64) -> Result<()> {
        let count = self.0.borrow().index(offset)?;
        self.0.send_modify(|window| window.release(count));
        Ok(())
    }

    /// Whether the log has ended and all of it is acknowledged.
    pub fn is_stored(&self) -> bool {
        let window = self.0.borrow();
        window.ended && window.held == 0
    }

    /// Streams the log from `offset` to its end. It fails if another reader acknowledges ahead of it.
    pub fn read_from(&self, offset: u64) -> impl Stream<Item = io::Result<Bytes>> + use<> {
        stream::try_unfold((self.0.subscribe(), offset), |(mut changes, offset)| async move {
            let ready = |window: &Window| window.ended || window.end() != offset;
            // A log is dropped only after its end, which `wait_for` sees first.
            let chunk = changes.wait_for(ready).await.map_err(io::Error::other)?.chunk(offset);
            let chunk = chunk.map_err(io::Error::other)?;
            let next = offset + chunk.len() as u64;
            Ok((!chunk.is_empty()).then_some((chunk, (changes, next))))
        })
    }
}

impl Window {
    fn end(&self) -> u64 {
        self.start + self.held as u64
    }

    fn index(&self, offset: u64) -> Result<usize> {
        let index = offset.checked_sub(self.start).and_then(|index| usize::try_from(index).ok());
        index.filter(|index| *index <= self.held).ok_or_else(|| {
            invalid(format_args!("the log is held from {} to {}, not at {offset}", self.start, self.end()))
        })
    }

    fn chunk(&self, offset: u64) -> Result<Bytes> {
        let mut skip = self.index(offset)?;
        for piece in &self.pieces {
            if skip < piece.len() {
                return Ok(piece.slice(skip..));
            }
            skip -= piece.len();
        }
        Ok(Bytes::new())
    }

    fn room(&self) -> usize {
        if self.muted {
            return MAX_PAYLOAD_BYTES;
        }
        let held = self.held;
        let allowed =
            (held + BUDGET_BYTES.saturating_sub(self.budget.get())).clamp(GUARANTEED_BYTES, LOG_WINDOW_BYTES);
        allowed.saturating_sub(held + HEADER_BYTES).min(MAX_PAYLOAD_BYTES)
    }

    fn append(&mut self, frame: Frame<'_>) {
        self.ended = matches!(frame, Frame::End(_));
        if self.muted && !self.ended {
            return;
        }
        let mut piece = Vec::new();
        frame.encode(&mut piece);
        self.held += piece.len();
        self.budget.update(|used| used + piece.len());
        if let Some(last) = self.pieces.pop_back_if(|last| last.len() + piece.len() <= JOINED_BYTES) {
            piece = [&*last, &*piece].concat();
        }
        self.pieces.push_back(piece.into());
    }

    fn release(&mut self, mut count: usize) {
        self.start += count as u64;
        self.held -= count;
        self.budget.update(|used| used - count);
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= count) {
            count -= piece.len();
        }
        if let Some(piece) = self.pieces.front_mut() {
            piece.advance(count);
        }
    }
}

#[cfg(test)]
mod tests {
    use forkyard_protocol::log::{End, ProcessStatus};
    use futures_util::{FutureExt, TryStreamExt};
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    const END: Frame<'_> = Frame::End(End {
        status: ProcessStatus::Exited(7),
        timed_out: false,
        memory_kills: 0,
        refused_forks: None,
        duration_ms: 1,
    });

    /// Appends until there is no room, and says how much the log then holds.
    fn fill(log: &LogBuffer) -> usize {
        while let Some(room) = log.room().now_or_never() {
            log.append(Frame::Stdout(&vec![0; room]));
        }
        log.0.borrow().held
    }

    fn read(log: &LogBuffer, offset: usize) -> Vec<u8> {
        log.read_from(offset as u64).try_collect::<Vec<_>>().now_or_never().unwrap().unwrap().concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_reader_resumes_at_any_offset_that_is_not_before_the_last_acknowledgement(
            steps in prop::collection::vec((any::<u8>(), prop_oneof![1..3000_usize, 1..70_000_usize], any::<Index>()), 0..20),
            resume: Index,
        ) {
            let budget = LogBudget::default();
            let (log, mut whole, mut stored) = (LogBuffer::new(budget.clone()), Vec::new(), 0);
            for (byte, length, acknowledged) in steps {
                let output = vec![byte; length];
                log.append(Frame::Stderr(&output));
                Frame::Stderr(&output).encode(&mut whole);
                stored += acknowledged.index(whole.len() - stored + 1);
                log.acknowledge(stored as u64).unwrap();
            }
            log.append(END);
            END.encode(&mut whole);

            let resume = stored + resume.index(whole.len() - stored + 1);
            prop_assert!(read(&log, resume) == whole[resume..]);
            prop_assert!(log.acknowledge((stored as u64).wrapping_sub(1)).is_err());
            prop_assert!(log.acknowledge(whole.len() as u64 + 1).is_err());
            prop_assert!(!log.is_stored());
            log.acknowledge(whole.len() as u64).unwrap();
            prop_assert!(log.is_stored() && budget.get() == 0);
        }
    }

    #[test]
    fn logs_share_a_budget_yet_each_can_always_make_progress() {
        let budget = LogBudget::default();
        let logs: Vec<_> = (0..100).map(|_| LogBuffer::new(budget.clone())).collect();
        let held: Vec<_> = logs.iter().map(fill).collect();
        assert_eq!((held[0], held[99]), (LOG_WINDOW_BYTES, GUARANTEED_BYTES));
        assert!(budget.get() <= BUDGET_BYTES + logs.len() * GUARANTEED_BYTES);
        logs[99].acknowledge(GUARANTEED_BYTES as u64).unwrap();
        assert_eq!(fill(&logs[99]), GUARANTEED_BYTES);
    }

    #[test]
    fn a_muted_log_takes_any_output_and_keeps_only_the_end() {
        let log = LogBuffer::new(LogBudget::default());
        let held = fill(&log);
        log.mute();
        assert_eq!(log.room().now_or_never(), Some(MAX_PAYLOAD_BYTES));
        log.append(Frame::Stdout(b"dropped"));
        log.append(END);
        assert_eq!(Frame::decode(&read(&log, held)).unwrap().unwrap().0, END);
    }
}
