//! Lists as people read them.

use std::array;
use std::iter;

use jiff::Timestamp;

/// Lines up columns of ASCII text.
pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = iter::once(headings.map(str::to_owned)).chain(rows).collect();
    let widths: [usize; N] =
        array::from_fn(|column| rows.iter().map(|row| row[column].len()).fold(0, usize::max));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// In UTC, to the second.
pub fn time(milliseconds: u64) -> String {
    let time = Timestamp::from_millisecond(milliseconds.cast_signed());
    time.map_or_else(|_| milliseconds.to_string(), |time| format!("{time:.0}"))
}
