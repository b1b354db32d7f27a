//! The console's mode and size.

use std::io;
use std::time::Duration;

use anyhow::Context;
use tokio::time::{Interval, MissedTickBehavior};
use winapi_util::{HandleRef, console};

// The flags of `SetConsoleMode`, for input and then for output.
const ENABLE_PROCESSED_INPUT: u32 = 0x1;
const ENABLE_LINE_INPUT: u32 = 0x2;
const ENABLE_ECHO_INPUT: u32 = 0x4;
const ENABLE_VIRTUAL_TERMINAL_INPUT: u32 = 0x200;
const ENABLE_PROCESSED_OUTPUT: u32 = 0x1;
const ENABLE_VIRTUAL_TERMINAL_PROCESSING: u32 = 0x4;
const DISABLE_NEWLINE_AUTO_RETURN: u32 = 0x8;

/// A console tells of a new size only among its input events, which a read of text discards.
const RESIZE_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// While this lives, every key is read as it is typed, Ctrl-C included, and the console speaks a Unix
/// terminal's escape sequences both ways.
pub struct RawMode {
    input: u32,
    /// Nothing, if stdout is no console.
    output: Option<u32>,
}

impl RawMode {
    /// Stdin must be a terminal.
    pub fn enter() -> anyhow::Result<Self> {
        let input = console::mode(HandleRef::stdin())
            .context("could not read the terminal's settings; use a console, such as Windows Terminal")?;
        let before = Self { input, output: console::mode(HandleRef::stdout()).ok() };
        let cooked = ENABLE_PROCESSED_INPUT | ENABLE_LINE_INPUT | ENABLE_ECHO_INPUT;
        let escapes =
            ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING | DISABLE_NEWLINE_AUTO_RETURN;
        set_modes(
            (input & !cooked) | ENABLE_VIRTUAL_TERMINAL_INPUT,
            before.output.map(|mode| mode | escapes),
        )
        .context("could not set the terminal up")?;
        Ok(before)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only for a console that is gone.
        let _ = set_modes(self.input, self.output);
    }
}

fn set_modes(input: u32, output: Option<u32>) -> io::Result<()> {
    console::set_mode(HandleRef::stdin(), input)?;
    output.map_or(Ok(()), |mode| console::set_mode(HandleRef::stdout(), mode))
}

/// Its columns and rows.
pub fn size() -> Option<(u16, u16)> {
    let screen = console::screen_buffer_info(HandleRef::stdout());
    let window = screen.or_else(|_| console::screen_buffer_info(HandleRef::stderr())).ok()?.window_rect();
    let span = |first: i16, last: i16| u16::try_from(last - first + 1).ok();
    span(window.left, window.right).zip(span(window.top, window.bottom))
}

pub struct Resizes {
    known: Option<(u16, u16)>,
    polls: Interval,
}

impl Resizes {
    pub fn watch() -> io::Result<Self> {
        let mut polls = tokio::time::interval(RESIZE_POLL_INTERVAL);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self { known: size(), polls })
    }

    /// Waits for the size to change. Nothing is lost if the wait is cancelled.
    pub async fn next(&mut self) {
        loop {
            self.polls.tick().await;
            let current = size();
            if current != self.known {
                self.known = current;
                return;
            }
        }
    }
}
