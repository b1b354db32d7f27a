//! Writes a tool's answer in frames, and ends it with the outcome.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use forkyard_protocol::inspect::{MAX_FRAME_BYTES, MAX_REPORT_BYTES, MAX_REPORT_LINES, ReportEnd};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::message;
use crate::refusal::Result;

/// Reads the question from standard input, and has `answer` write to standard output.
pub fn respond<Question: DeserializeOwned>(
    answer: impl FnOnce(Question, &mut Frames<File>) -> Result<ReportEnd>,
) -> io::Result<()> {
    // The standard handle would search every byte for line ends.
    let mut frames = Frames::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let question = message::read_line_blocking(&mut io::stdin().lock());
    let outcome = question.and_then(|question| answer(question, &mut frames));
    frames.finish(&outcome)
}

/// The latest bytes are held back until the outcome is known. So after a failure no answer looks whole,
/// not even an archive that wrote its own ending as it was dropped.
pub struct Frames<W> {
    output: W,
    held: Vec<u8>,
}

impl<W: Write> Frames<W> {
    fn new(output: W) -> Self {
        Self { output, held: Vec::with_capacity(MAX_FRAME_BYTES) }
    }

    fn finish(mut self, outcome: &Result<ReportEnd>) -> io::Result<()> {
        if outcome.is_ok() && !self.held.is_empty() {
            self.send()?;
        }
        self.output.write_all(&[&0_u32.to_be_bytes()[..], &message::line(outcome)].concat())
    }

    fn send(&mut self) -> io::Result<()> {
        self.output.write_all(&u32::try_from(self.held.len()).map_err(io::Error::other)?.to_be_bytes())?;
        self.output.write_all(&self.held)?;
        self.held.clear();
        Ok(())
    }
}

impl<W: Write> Write for Frames<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.held.len() == MAX_FRAME_BYTES && !bytes.is_empty() {
            self.send()?;
        }
        let length = bytes.len().min(MAX_FRAME_BYTES - self.held.len());
        self.held.extend_from_slice(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Lines of JSON, as many as the server will take.
pub struct ReportWriter<W> {
    output: W,
    lines: usize,
    bytes: usize,
}

impl<W: Write> ReportWriter<W> {
    pub fn new(output: W) -> Self {
        Self { output, lines: 0, bytes: 0 }
    }

    pub fn add(&mut self, value: &impl Serialize) -> io::Result<()> {
        let line = message::line(value);
        (self.lines, self.bytes) = (self.lines + 1, self.bytes + line.len());
        if self.has_overflowed() { Ok(()) } else { self.output.write_all(&line) }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether a line has been left out, as all later ones will be.
    pub fn has_overflowed(&self) -> bool {
        self.lines > MAX_REPORT_LINES || self.bytes > MAX_REPORT_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::refusal::invalid;

    fn frame_lengths(total: usize, outcome: &Result<ReportEnd>) -> Vec<usize> {
        let mut output = Vec::new();
        let mut frames = Frames::new(&mut output);
        frames.write_all(&vec![1; total]).unwrap();
        frames.finish(outcome).unwrap();
        let (mut rest, mut lengths) = (output.as_slice(), Vec::new());
        while lengths.last() != Some(&0) {
            let (prefix, after) = rest.split_first_chunk().unwrap();
            let length = u32::from_be_bytes(*prefix) as usize;
            lengths.push(length);
            rest = &after[length..];
        }
        assert_eq!(rest, message::line(outcome));
        lengths
    }

    #[test]
    fn the_last_bytes_are_sent_only_after_success() {
        const FULL: usize = MAX_FRAME_BYTES;
        let (success, failure) = (Ok(ReportEnd::default()), Err(invalid("no")));
        assert_eq!(frame_lengths(0, &success), [0]);
        assert_eq!(frame_lengths(FULL + 1, &success), [FULL, 1, 0]);
        assert_eq!(frame_lengths(2 * FULL, &failure), [FULL, 0]);
    }

    #[test]
    fn a_report_overflows_only_past_its_limit() {
        let mut output = Vec::new();
        let mut report = ReportWriter::new(&mut output);
        (0..MAX_REPORT_LINES).for_each(|_| report.add(&0).unwrap());
        assert!(!report.has_overflowed());
        report.add(&0).unwrap();
        assert!(report.has_overflowed());
        assert_eq!(output.len(), 2 * MAX_REPORT_LINES);
    }
}
