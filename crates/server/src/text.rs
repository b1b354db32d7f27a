//! Output as text: bytes are decoded here, at the edge, and written as ASCII-only JSON lines.

use std::borrow::Cow;
use std::io::{self, Write};

use encoding_rs::{Decoder, UTF_8};
use serde::Serialize;
use serde_json::ser::Formatter;
use wide::{bytemuck, i8x32};

/// Decodes one stream of UTF-8 whose characters may span pieces. Invalid bytes become U+FFFD.
pub struct Text(Decoder);

impl Text {
    pub fn new() -> Self {
        Self(UTF_8.new_decoder_without_bom_handling())
    }

    pub fn decode<'a>(&mut self, bytes: &'a [u8], last: bool) -> Cow<'a, str> {
        let is_between_characters = self.0.latin1_byte_compatible_up_to(&[]).is_some();
        if is_between_characters && let Ok(text) = str::from_utf8(bytes) {
            return text.into();
        }
        let room = self.0.max_utf8_buffer_length(bytes.len()).expect("a piece of output is small");
        let mut text = String::with_capacity(room);
        let _ = self.0.decode_to_string(bytes, &mut text, last);
        text.into()
    }
}

/// Appends `value` as one line. Everything outside ASCII is escaped, because older clients decode each
/// network chunk on its own and would break a character that spans two.
pub fn write_line(lines: &mut Vec<u8>, value: &impl Serialize) {
    let mut serializer = serde_json::Serializer::with_formatter(&mut *lines, AsciiOnly);
    value.serialize(&mut serializer).expect("a record has only text for keys");
    lines.push(b'\n');
}

/// Appends what [`write_line`] would for a `LogLine` of output, several times as fast.
pub fn write_output(lines: &mut Vec<u8>, stream: &str, data: &str) {
    lines.extend_from_slice(br#"{"stream":""#);
    escape(lines, stream);
    lines.extend_from_slice(br#"","data":""#);
    escape(lines, data);
    lines.extend_from_slice(b"\"}\n");
}

struct AsciiOnly;

impl Formatter for AsciiOnly {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()> {
        if fragment.is_ascii() {
            return writer.write_all(fragment.as_bytes());
        }
        let mut escaped = Vec::new();
        escape(&mut escaped, fragment);
        writer.write_all(&escaped)
    }
}

/// Appends the inside of a JSON string, in ASCII.
fn escape(json: &mut Vec<u8>, mut text: &str) {
    loop {
        let mut rest = text[copy_plain(json, text.as_bytes())..].chars();
        match rest.next() {
            None => return,
            Some('"') => json.extend_from_slice(br#"\""#),
            Some('\\') => json.extend_from_slice(br"\\"),
            Some('\n') => json.extend_from_slice(br"\n"),
            Some('\r') => json.extend_from_slice(br"\r"),
            Some('\t') => json.extend_from_slice(br"\t"),
            Some('\x08') => json.extend_from_slice(br"\b"),
            Some('\x0c') => json.extend_from_slice(br"\f"),
            Some(other) => {
                for unit in other.encode_utf16(&mut [0; 2]) {
                    let digit = |shift: u16| b"0123456789abcdef"[usize::from((*unit >> shift) & 0xf)];
                    json.extend_from_slice(&[b'\\', b'u', digit(12), digit(8), digit(4), digit(0)]);
                }
            }
        }
        text = rest.as_str();
    }
}

/// Appends the bytes before the first that needs an escape, and counts them.
fn copy_plain(json: &mut Vec<u8>, bytes: &[u8]) -> usize {
    // As a signed number, a byte outside ASCII is below a space too.
    let special = |byte: u8| byte.cast_signed() < 0x20 || byte == b'"' || byte == b'\\';
    if bytes.first().is_some_and(|byte| special(*byte)) {
        return 0;
    }
    let start = json.len();
    let (blocks, rest) = bytes.as_chunks::<32>();
    let [space, quote, backslash] = [b' ', b'"', b'\\'].map(|byte| i8x32::splat(byte.cast_signed()));
    // A block is tested whole and copied whole, which takes a few vector instructions.
    for block in blocks {
        let bytes = bytemuck::cast::<_, i8x32>(*block);
        let marks = (space.simd_gt(bytes) | bytes.simd_eq(quote) | bytes.simd_eq(backslash)).to_bitmask();
        json.extend_from_slice(block);
        if marks != 0 {
            json.truncate(json.len() - block.len() + marks.trailing_zeros() as usize);
            return json.len() - start;
        }
    }
    json.extend(rest.iter().take_while(|byte| !special(**byte)));
    json.len() - start
}

#[cfg(test)]
mod tests {
    use forkyard_wire::LogLine;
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

        #[test]
        fn output_is_written_as_its_log_line_is(text in r"([ !#-Z]{0,40}[\x00-\x7f]?(?s:.)?){0,8}") {
            let (mut fast, mut general) = (Vec::new(), Vec::new());
            write_output(&mut fast, "stderr", &text);
            write_line(&mut general, &LogLine::Stderr(text));
            prop_assert_eq!(fast, general);
        }
    }
}
