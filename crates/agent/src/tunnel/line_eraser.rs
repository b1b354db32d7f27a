//! Discards the line that Ctrl-C or Ctrl-Z interrupts. gVisor keeps it, and Debian's release keeps the key too, so
//! both would become the start of the next line.

use std::iter;
use std::os::fd::AsFd;

use rustix::termios::{self, LocalModes, SpecialCodeIndex};

const SIGNAL_KEYS: [SpecialCodeIndex; 3] =
    [SpecialCodeIndex::VINTR, SpecialCodeIndex::VQUIT, SpecialCodeIndex::VSUSP];
/// The most that a terminal keeps of one line.
const LONGEST_LINE: usize = 4096;

#[derive(Clone, Copy, Default)]
pub struct LineEraser {
    /// No less than the terminal holds of the current line.
    typed: usize,
}

impl LineEraser {
    /// Follows each key that sends a signal with enough of the key that erases.
    pub fn translate(&mut self, terminal: impl AsFd, keys: Vec<u8>) -> Vec<u8> {
        let is_by_lines =
            |modes: &termios::Termios| modes.local_modes.contains(LocalModes::ICANON | LocalModes::ISIG);
        let Some(modes) = termios::tcgetattr(terminal).ok().filter(is_by_lines) else { return keys };
        let mut translated = Vec::with_capacity(keys.len());
        for key in keys {
            translated.push(key);
            self.typed = if matches!(key, b'\r' | b'\n') { 0 } else { LONGEST_LINE.min(self.typed + 1) };
            if key != 0 && SIGNAL_KEYS.into_iter().any(|index| modes.special_codes[index] == key) {
                let erase = modes.special_codes[SpecialCodeIndex::VERASE];
                translated.extend(iter::repeat_n(erase, std::mem::take(&mut self.typed)));
            }
        }
        translated
    }
}
