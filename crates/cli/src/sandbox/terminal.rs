//! Our own terminal, while a guest's is shown on it.

use std::io::{self, IsTerminal, Write};

use anyhow::Context;
use forkyard_wire::TerminalSize;
use rustix::termios::{self, OptionalActions, Termios};

/// Turns off what a full-screen program turns on: the other screen, a hidden cursor, reports of the mouse,
/// bracketed paste and colours.
const RESET: &str = "\x1b[?1047l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?2004l\x1b[0m\r\n";

/// While this lives, every key goes to the guest as it is typed, Ctrl-C included.
pub struct RawMode(Termios);

impl RawMode {
    /// Nothing, if stdin is no terminal.
    pub fn enter() -> anyhow::Result<Option<Self>> {
        if !io::stdin().is_terminal() {
            return Ok(None);
        }
        let before = termios::tcgetattr(io::stdin()).context("could not read the terminal's settings")?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)
            .context("could not set the terminal up")?;
        Ok(Some(Self(before)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only for a terminal that is gone.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// Cleans up after a program that was cut off before it could.
pub fn reset_screen() {
    if io::stderr().is_terminal() {
        let _ = io::stderr().write_all(RESET.as_bytes());
    }
}

/// Without a terminal it is left to the server.
pub fn size() -> TerminalSize {
    let size = termios::tcgetwinsize(io::stdout()).or_else(|_| termios::tcgetwinsize(io::stdin())).ok();
    TerminalSize { cols: size.map(|size| size.ws_col), rows: size.map(|size| size.ws_row) }
}
