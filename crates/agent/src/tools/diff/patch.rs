//! Unified patches, within limits of size and time.
//!
//! `similar` finds the edits. Its own formatting is not used, because that also ends a line at a lone
//! carriage return, which `patch` and `git apply` do not.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::time::{Duration, Instant};

use forkyard_protocol::Name;
use forkyard_protocol::inspect::{MAX_REPORT_BYTES, Patch};
use similar::{Algorithm, DiffOp, DiffTag};

use super::{Both, both};

/// The largest file that gets a patch.
const MAX_FILE_BYTES: u64 = 1024 * 1024;
/// Past this much of a report there are no more patches, which leaves room for the paths.
const MAX_PATCHED_REPORT_BYTES: usize = MAX_REPORT_BYTES / 2;
/// How long the shortest patch is sought, for one file and for all. A hurried patch is longer, and as right.
const TIME_FOR_ONE: Duration = Duration::from_secs(1);
const TIME_FOR_ALL: Duration = Duration::from_secs(20);
const CONTEXT_LINES: usize = 3;

pub struct Patcher {
    deadline: Instant,
}

impl Patcher {
    pub fn new() -> Self {
        Self { deadline: Instant::now() + TIME_FOR_ALL }
    }

    /// A side that has no regular file counts as empty. So an empty file comes and goes with no patch.
    pub fn patch(
        &self,
        path: &Name,
        files: Both<Option<File>>,
        reported: usize,
    ) -> io::Result<Option<Patch>> {
        let sizes =
            both(files.each_ref(), |file| file.as_ref().map_or(Ok(0), |file| Ok(file.metadata()?.len())))?;
        if sizes == [0, 0] {
            return Ok(None);
        }
        if sizes.iter().any(|size| *size > MAX_FILE_BYTES) || reported > MAX_PATCHED_REPORT_BYTES {
            return Ok(Some(Patch::TooLarge));
        }
        let [Some(before), Some(after)] = both(files.each_ref(), |file| read_text(file.as_ref()))? else {
            return Ok(Some(Patch::Binary));
        };
        let label = |side, file: &Option<File>| match file {
            // Without the tab, `patch` ends the name at its first space.
            Some(_) => format!("{side}{path}{}", if path.0.contains(&b' ') { "\t" } else { "" }),
            None => "/dev/null".to_owned(),
        };
        let hunks = hunks(&before, &after, self.deadline.min(Instant::now() + TIME_FOR_ONE));
        Ok(Some(Patch::Unified(format!(
            "--- {}\n+++ {}\n{hunks}",
            label("a", &files[0]),
            label("b", &files[1])
        ))))
    }
}

/// Text is UTF-8 without NUL.
fn read_text(file: Option<&File>) -> io::Result<Option<String>> {
    let mut bytes = Vec::new();
    if let Some(mut file) = file {
        // Looking for holes has moved the position.
        io::Seek::rewind(&mut file)?;
        file.read_to_end(&mut bytes)?;
    }
    Ok(String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')))
}

fn hunks(before: &str, after: &str, deadline: Instant) -> String {
    let [old, new] = [before, after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let edits = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline));
    let mut text = String::new();
    for hunk in similar::group_diff_ops(edits, CONTEXT_LINES) {
        text += &format!("@@ -{} +{} @@\n", span(&hunk, DiffOp::old_range), span(&hunk, DiffOp::new_range));
        for (tag, removed, added) in hunk.iter().map(DiffOp::as_tag_tuple) {
            if tag == DiffTag::Equal {
                push_lines(&mut text, ' ', &old[removed]);
            } else {
                push_lines(&mut text, '-', &old[removed]);
                push_lines(&mut text, '+', &new[added]);
            }
        }
    }
    text
}

/// A hunk's lines on one side. If it has none there, that file is empty.
fn span(hunk: &[DiffOp], side: fn(&DiffOp) -> Range<usize>) -> String {
    let first = hunk.iter().map(side).find(|lines| !lines.is_empty()).map_or(0, |lines| lines.start + 1);
    match hunk.iter().map(|edit| side(edit).len()).sum::<usize>() {
        1 => first.to_string(),
        count => format!("{first},{count}"),
    }
}

fn push_lines(text: &mut String, sign: char, lines: &[&str]) {
    for line in lines {
        text.push(sign);
        text.push_str(line);
        if !line.ends_with('\n') {
            text.push_str("\n\\ No newline at end of file\n");
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Applies hunks, checking their line numbers and their context.
    fn apply(before: &str, hunks: &str) -> String {
        let old: Vec<_> = before.split_inclusive('\n').collect();
        let (mut new, mut next) = (Vec::new(), 0);
        let mut lines = hunks.split_inclusive('\n').peekable();
        while let Some(line) = lines.next() {
            let (sign, mut content) = line.split_at(1);
            if lines.next_if(|next| next.starts_with('\\')).is_some() {
                content = content.strip_suffix('\n').unwrap();
            }
            if sign == "@" {
                let start = |sign| {
                    let digits = content.split_once(sign).unwrap().1.split([',', ' ']).next().unwrap();
                    digits.parse::<usize>().unwrap().saturating_sub(1)
                };
                new.extend(&old[next..start('-')]);
                next = start('-');
                assert_eq!(new.len(), start('+'));
            }
            if matches!(sign, " " | "-") {
                assert_eq!(old[next], content);
                next += 1;
            }
            if matches!(sign, " " | "+") {
                new.push(content);
            }
        }
        new.concat() + &old[next..].concat()
    }

    #[test]
    fn hunks_read_as_diff_writes_them() {
        let hunks = |before, after| hunks(before, after, Instant::now() + TIME_FOR_ALL);
        assert_eq!(hunks("", "a\rb\n"), "@@ -0,0 +1 @@\n+a\rb\n");
        assert_eq!(
            hunks("1\n2\n3\n4\n5\n", "1\n2\n3\n4\n5"),
            "@@ -2,4 +2,4 @@\n 2\n 3\n 4\n-5\n+5\n\\ No newline at end of file\n"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_patch_gives_the_second_text_however_hurried(
            pieces in prop::collection::vec(("[ab\r\n]{0,4}", "[ab\r\n]{0,4}", "([a-c]\n){0,9}"), 0..6),
            hurried in any::<bool>(),
        ) {
            let before: String = pieces.iter().flat_map(|(old, _, common)| [common.as_str(), old]).collect();
            let after: String = pieces.iter().flat_map(|(_, new, common)| [common.as_str(), new]).collect();
            let deadline = Instant::now() + if hurried { Duration::ZERO } else { TIME_FOR_ALL };
            prop_assert_eq!(apply(&before, &hunks(&before, &after, deadline)), after);
        }
    }
}
