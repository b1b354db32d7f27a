//! Our own terminal, while a guest's is shown on it.

use std::io::{self, IsTerminal, Write};

use forkyard_wire::TerminalSize;

use crate::os::terminal::{self, RawMode};

/// Turns off what a full-screen program turns on: the other screen, a hidden cursor, reports of the mouse,
/// bracketed paste and colours.
const RESET: &str = "\x1b[?1047l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?2004l\x1b[0m\r\n";

/// Sends every key to the guest as it is typed, until this is dropped. Nothing, if stdin is no terminal.
pub fn enter_raw_mode() -> anyhow::Result<Option<RawMode>> {
    io::stdin().is_terminal().then(RawMode::enter).transpose()
}

/// Cleans up after a program that was cut off before it could.
pub fn reset_screen() {
    if io::stderr().is_terminal() {
        let _ = io::stderr().write_all(RESET.as_bytes());
    }
}

/// Without a terminal it is left to the server.
pub fn size() -> TerminalSize {
    let (cols, rows) = terminal::size().unzip();
    TerminalSize { cols, rows }
}
