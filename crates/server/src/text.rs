//! Output as text: bytes are decoded here, at the edge, and written as ASCII-only JSON lines.

use std::io::{self, Write};

use encoding_rs::{Decoder, UTF_8};
use serde::Serialize;
use serde_json::ser::Formatter;

/// Decodes one stream of UTF-8 whose characters may span pieces. Invalid bytes become U+FFFD.
pub struct Text(Decoder);

impl Text {
    pub fn new() -> Self {
        Self(UTF_8.new_decoder_without_bom_handling())
    }

    pub fn decode(&mut self, bytes: &[u8], last: bool) -> String {
        let room = self.0.max_utf8_buffer_length(bytes.len()).expect("a piece of output is small");
        let mut text = String::with_capacity(room);
        let _ = self.0.decode_to_string(bytes, &mut text, last);
        text
    }
}

/// Appends `value` as one line. Everything outside ASCII is escaped, because older clients decode each
/// network chunk on its own and would break a character that spans two.
pub fn write_line(lines: &mut Vec<u8>, value: &impl Serialize) {
    let mut serializer = serde_json::Serializer::with_formatter(&mut *lines, AsciiOnly);
    value.serialize(&mut serializer).expect("a record has only text for keys");
    lines.push(b'\n');
}

struct AsciiOnly;

impl Formatter for AsciiOnly {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()> {
        if fragment.is_ascii() {
            return writer.write_all(fragment.as_bytes());
        }
        fragment.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => writer.write_all(&[byte]),
            _ => write!(writer, "\\u{unit:04x}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn text_is_the_same_however_its_bytes_are_cut(valid: String, noise: Vec<u8>, size in 1..8_usize) {
            let bytes = [valid.as_bytes(), &noise].concat();
            let mut text = Text::new();
            let mut decoded: String = bytes.chunks(size).map(|piece| text.decode(piece, false)).collect();
            decoded += &text.decode(&[], true);
            prop_assert_eq!(decoded, String::from_utf8_lossy(&bytes));
        }

        #[test]
        fn a_line_is_ascii_and_reads_back_whole(text in "(?s).*") {
            let mut line = Vec::new();
            write_line(&mut line, &text);
            prop_assert!(line.is_ascii());
            prop_assert_eq!(line.iter().position(|byte| *byte == b'\n'), Some(line.len() - 1));
            prop_assert_eq!(serde_json::from_slice::<String>(&line).unwrap(), text);
        }
    }
}
