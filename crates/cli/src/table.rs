//! Lists as people read them.

use std::array;
use std::iter;

use forkyard_wire::defuse;
use jiff::Timestamp;
use unicode_width::UnicodeWidthStr;

/// A longer cell still shows whole, but does not widen every other row.
const MAX_COLUMN_WIDTH: usize = 128;

/// Lines up columns. Whatever the cells hold, each row is one line of plain text.
pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|row| row.map(|cell| defuse(&cell).replace('\n', r"\x0a").replace('\t', r"\x09")));
    let rows: Vec<_> = iter::once(headings.map(str::to_owned)).chain(rows).collect();
    let widths: [usize; N] = array::from_fn(|column| {
        rows.iter().map(|row| row[column].width()).fold(0, usize::max).min(MAX_COLUMN_WIDTH)
    });
    let line = |row: &[String; N]| {
        let padded = |(cell, width): (&String, usize)| {
            cell.clone() + &" ".repeat(width.saturating_sub(cell.width()) + 2)
        };
        row.iter().zip(widths).map(padded).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// In UTC, to the second.
pub fn time(milliseconds: u64) -> String {
    let time = Timestamp::from_millisecond(milliseconds.cast_signed());
    time.map_or_else(|_| milliseconds.to_string(), |time| format!("{time:.0}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_line_up_and_control_characters_are_spelt_out() {
        let rows = [["日本語", "a\nb"], ["e\u{301}", "\u{1b}[2J\t"]].map(|row| row.map(str::to_owned));
        let lines = ["A       B", r"日本語  a\x0ab", "e\u{301}       \\x1b[2J\\x09"];
        assert_eq!(table(["A", "B"], rows.into_iter()), lines.join("\n"));
    }
}
