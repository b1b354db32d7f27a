//! When a recurring job runs next.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::error::Result;

/// A job rests this many times as long as it worked, however many slots there are.
const REST_FACTOR: u32 = 19;
/// Keeps a lasting failure from filling the log.
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct JobTimer {
    due: Instant,
    rested: Instant,
}

impl JobTimer {
    pub fn new() -> Self {
        Self { due: Instant::now(), rested: Instant::now() }
    }

    pub fn run_soon(&mut self) {
        self.due = self.rested;
    }

    /// Runs the job if it is due, and says when it next is. The job gives the pause that it wants.
    pub fn run(&mut self, log_error: impl Fn(Result<()>), job: impl FnOnce() -> Result<Duration>) -> Instant {
        if Instant::now() >= self.due {
            // Not the clock's time, or a crowded host would be watched least.
            let before = cpu_time();
            let pause = job();
            self.rested = Instant::now() + cpu_time().saturating_sub(before) * REST_FACTOR;
            self.due = self.rested.max(Instant::now() + *pause.as_ref().unwrap_or(&RETRY_DELAY));
            log_error(pause.map(drop));
        }
        self.due
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
