//! Keeping what a sandbox prints small enough for a model to read, and saying what was cut.

/// What is shown of the start and of the end of each of a command's streams.
const HEAD_BYTES: usize = 4 * 1024;
const TAIL_BYTES: usize = 12 * 1024;
/// The most that is shown of a file, a listing or a diff.
pub const PAGE_BYTES: usize = 32 * 1024;

/// The two ends of a stream of any length.
#[derive(Default)]
pub struct Ends {
    kept: Vec<u8>,
    cut: usize,
}

impl Ends {
    pub fn push(&mut self, bytes: &[u8]) {
        self.kept.extend_from_slice(bytes);
        let excess = self.kept.len().saturating_sub(HEAD_BYTES + TAIL_BYTES);
        if excess > 0 {
            self.kept.drain(HEAD_BYTES..HEAD_BYTES + excess);
            self.cut += excess;
        }
    }

    pub fn text(&self) -> String {
        if self.cut == 0 {
            return String::from_utf8_lossy(&self.kept).into_owned();
        }
        let [head, tail] = [&self.kept[..HEAD_BYTES], &self.kept[HEAD_BYTES..]].map(String::from_utf8_lossy);
        let cut = self.cut;
        format!(
            "{head}\n[{cut} bytes cut here. For all of it, redirect it to a file and call read_file.]\n{tail}"
        )
    }
}

/// Joins the pieces that fit on a page, and counts the rest.
pub fn page(pieces: impl IntoIterator<Item = String>) -> (String, usize) {
    let (mut text, mut left_out) = (String::new(), 0);
    for piece in pieces {
        if text.len() + piece.len() <= PAGE_BYTES {
            text += &piece;
        } else {
            left_out += 1;
        }
    }
    (text, left_out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_are_the_same_however_the_stream_arrives() {
        let stream: String = (0..10_000).map(|line| format!("{line}\n")).collect();
        for size in [1, 1000, HEAD_BYTES + TAIL_BYTES, stream.len()] {
            let mut ends = Ends::default();
            stream.as_bytes().chunks(size).for_each(|chunk| ends.push(chunk));
            let text = ends.text();
            assert!(
                text.starts_with(&stream[..HEAD_BYTES])
                    && text.ends_with(&stream[stream.len() - TAIL_BYTES..])
            );
            assert!(text.contains(&format!("[{} bytes cut", stream.len() - HEAD_BYTES - TAIL_BYTES)));
        }
    }

    #[test]
    fn one_huge_piece_does_not_crowd_out_the_rest() {
        assert_eq!(page(["a".into(), "b".repeat(PAGE_BYTES), "c".into()]), ("ac".to_owned(), 1));
    }
}
