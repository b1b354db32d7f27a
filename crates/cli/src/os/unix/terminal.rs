//! The terminal's mode and size.

use std::io;

use anyhow::Context;
use rustix::termios::{self, OptionalActions, Termios};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// While this lives, every key is read as it is typed, Ctrl-C included.
pub struct RawMode(Termios);

impl RawMode {
    /// Stdin must be a terminal.
    pub fn enter() -> anyhow::Result<Self> {
        let before = termios::tcgetattr(io::stdin()).context("could not read the terminal's settings")?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)
            .context("could not set the terminal up")?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only for a terminal that is gone.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// Its columns and rows.
pub fn size() -> Option<(u16, u16)> {
    let size = termios::tcgetwinsize(io::stdout()).or_else(|_| termios::tcgetwinsize(io::stdin())).ok()?;
    Some((size.ws_col, size.ws_row))
}

pub struct Resizes(Signal);

impl Resizes {
    pub fn watch() -> io::Result<Self> {
        signal(SignalKind::window_change()).map(Self)
    }

    /// Waits for the size to change. Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) {
        self.0.recv().await;
    }
}
