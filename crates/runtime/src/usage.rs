//! Whether a guest is paused, and whether anyone is using it. Both change in one step, so no call meets a frozen guest.

use std::time::{Duration, Instant};

use tokio::sync::watch;

#[derive(Debug)]
pub struct GuestUse(watch::Sender<UseState>);

#[derive(Debug)]
struct UseState {
    is_paused: bool,
    calls: usize,
    streams: usize,
    last_used: Instant,
    /// Zero for never.
    idle_pause: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum UseKind {
    /// It needs an answer soon, so a pause waits for it.
    Call,
    /// The same for the server's own work, which does not put an idle pause off.
    Chore,
    /// It can wait for a pause to end. It puts an idle pause off, and no other.
    Stream,
}

/// The guest is in use until this is dropped.
#[derive(Debug)]
#[must_use]
pub struct UseGuard(watch::Sender<UseState>, UseKind);

impl GuestUse {
    pub fn new(is_paused: bool) -> Self {
        let state = UseState {
            is_paused,
            calls: 0,
            streams: 0,
            last_used: Instant::now(),
            idle_pause: Duration::ZERO,
        };
        Self(watch::Sender::new(state))
    }

    pub fn is_paused(&self) -> bool {
        self.0.borrow().is_paused
    }

    /// Gives nothing while the guest is paused, like the next.
    pub fn call(&self) -> Option<UseGuard> {
        self.begin_unless_paused(UseKind::Call)
    }

    pub fn chore(&self) -> Option<UseGuard> {
        self.begin_unless_paused(UseKind::Chore)
    }

    /// Waits until the guest is awake, and does not wake it.
    pub async fn next_chore(&self) -> UseGuard {
        loop {
            if let Some(guard) = self.chore() {
                return guard;
            }
            self.until(|state| !state.is_paused).await;
        }
    }

    pub fn stream(&self) -> UseGuard {
        self.change_quietly(|state| state.streams += 1);
        UseGuard(self.0.clone(), UseKind::Stream)
    }

    pub fn note_traffic(&self) {
        self.change_quietly(|state| state.last_used = Instant::now());
    }

    pub fn set_idle_pause(&self, milliseconds: u64) {
        self.0.send_modify(|state| state.idle_pause = Duration::from_millis(milliseconds));
    }

    /// Lets no new call begin, and waits for those that are under way.
    pub async fn begin_pause(&self) {
        self.0.send_modify(|state| state.is_paused = true);
        self.until(|state| state.calls == 0).await;
    }

    /// The same, if the guest has been idle for long enough. Says whether it has.
    pub fn begin_idle_pause(&self) -> bool {
        self.0.send_if_modified(|state| {
            let is_due = state.is_idle();
            state.is_paused |= is_due;
            is_due
        })
    }

    pub(crate) fn end_pause(&self) {
        self.0.send_modify(|state| (state.is_paused, state.last_used) = (false, Instant::now()));
    }

    pub fn is_in_use(&self) -> bool {
        let state = self.0.borrow();
        state.calls + state.streams > 0
    }

    pub fn is_idle(&self) -> bool {
        self.0.borrow().is_idle()
    }

    /// Resolves when it is worth asking again whether the guest is idle.
    pub async fn next_idle_check(&self) {
        const CHECKS_PER_IDLE_PAUSE: u32 = 8;
        self.until(|state| !state.is_paused && !state.idle_pause.is_zero()).await;
        let time = self.0.borrow().idle_pause;
        let _ =
            tokio::time::timeout(time / CHECKS_PER_IDLE_PAUSE, self.until(|state| state.idle_pause != time))
                .await;
    }

    fn begin_unless_paused(&self, kind: UseKind) -> Option<UseGuard> {
        let mut is_awake = false;
        self.change_quietly(|state| {
            is_awake = !state.is_paused;
            state.calls += usize::from(is_awake);
        });
        is_awake.then(|| UseGuard(self.0.clone(), kind))
    }

    /// Most changes concern nobody who waits, and a command should not pay for waking them.
    fn change_quietly(&self, change: impl FnOnce(&mut UseState)) {
        self.0.send_if_modified(|state| {
            change(state);
            false
        });
    }

    async fn until(&self, holds: impl FnMut(&UseState) -> bool) {
        drop(self.0.subscribe().wait_for(holds).await);
    }
}

impl UseState {
    fn is_idle(&self) -> bool {
        let is_unused = self.calls + self.streams == 0 && self.last_used.elapsed() >= self.idle_pause;
        is_unused && !self.is_paused && !self.idle_pause.is_zero()
    }
}

impl Drop for UseGuard {
    fn drop(&mut self) {
        self.0.send_if_modified(|state| {
            *if self.1 == UseKind::Stream { &mut state.streams } else { &mut state.calls } -= 1;
            if self.1 != UseKind::Chore {
                state.last_used = Instant::now();
            }
            state.is_paused
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn long_unused() -> GuestUse {
        let usage = GuestUse::new(false);
        usage.set_idle_pause(60_000);
        usage.change_quietly(|state| state.last_used -= Duration::from_secs(61));
        usage
    }

    #[test]
    fn a_pause_waits_for_calls_and_not_for_streams() {
        let usage = GuestUse::new(false);
        let (call, _stream) = (usage.call(), usage.stream());
        let mut pause = Box::pin(usage.begin_pause());
        assert!((&mut pause).now_or_never().is_none() && usage.call().is_none());
        drop(call);
        assert!(pause.now_or_never().is_some());
        usage.end_pause();
        assert!(usage.call().is_some());
    }

    #[test]
    fn every_use_but_a_chore_starts_the_idle_time_again() {
        let uses: [fn(&GuestUse) -> Option<UseGuard>; 3] =
            [GuestUse::call, |usage| Some(usage.stream()), GuestUse::chore];
        for (begin, stays_idle) in uses.into_iter().zip([false, false, true]) {
            let usage = long_unused();
            let guard = begin(&usage);
            assert!(!usage.begin_idle_pause());
            drop(guard);
            assert_eq!((usage.begin_idle_pause(), usage.is_paused()), (stays_idle, stays_idle));
        }
    }
}
