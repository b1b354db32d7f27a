//! Checks a tool's listing or comparison, and puts it into the API's terms.

use forkyard_common::{During, Result};
use forkyard_model::{Change, ChangeKind, Diff, Entry, EntryKind, Listing, NamedEntry, Omission};
use forkyard_protocol::Name;
use forkyard_protocol::inspect::{self as tool, MAX_REPORT_BYTES, MAX_REPORT_LINES, Patch, TreeEntryKind};
use forkyard_runtime::{ToolFrame, ToolOutput};
use serde::de::DeserializeOwned;

const CHECKING: &str = "check a tool sandbox's report";

pub async fn listing(output: ToolOutput, path: String) -> Result<Listing> {
    let (entries, truncated) = gather(output, named_entry, |entry| &entry.name).await?;
    Ok(Listing { path, entries, truncated })
}

pub async fn diff(output: ToolOutput) -> Result<Diff> {
    let (changes, truncated) = gather(output, change, |change| &change.path).await?;
    Ok(Diff { changes, truncated })
}

/// Gives the report's lines, converted and sorted, and whether some were left out.
async fn gather<Line: DeserializeOwned + 'static, T: Send + 'static>(
    mut output: ToolOutput,
    convert: fn(Line) -> Option<T>,
    key: fn(&T) -> &String,
) -> Result<(Vec<T>, bool)> {
    let mut report = Vec::new();
    let ending = loop {
        match output.next().await? {
            ToolFrame::Data(bytes) if report.len() + bytes.len() <= MAX_REPORT_BYTES => {
                report.extend_from_slice(&bytes);
            }
            ToolFrame::Data(_) => return Err("it is too long").during(CHECKING),
            ToolFrame::End(ending) => break ending,
        }
    };
    let parsed = tokio::task::spawn_blocking(move || parse(&report, convert, key)).await.during(CHECKING)?;
    Ok((parsed.ok_or("it is malformed").during(CHECKING)?, ending.truncated))
}

fn parse<Line: DeserializeOwned, T>(
    report: &[u8],
    convert: fn(Line) -> Option<T>,
    key: fn(&T) -> &String,
) -> Option<Vec<T>> {
    let lines = serde_json::Deserializer::from_slice(report).into_iter().take(MAX_REPORT_LINES + 1);
    let mut items: Vec<T> = lines.map(|line| convert(line.ok()?)).collect::<Option<_>>()?;
    items.sort_unstable_by(|left, right| key(left).cmp(key(right)));
    let distinct = items.is_sorted_by(|left, right| key(left) < key(right));
    (distinct && items.len() <= MAX_REPORT_LINES).then_some(items)
}

fn named_entry(listed: tool::Listed) -> Option<NamedEntry> {
    is_name(&listed.name.0).then(|| NamedEntry {
        name: listed.name.to_string(),
        entry: entry(listed.entry),
        modified_at: listed.modified_ms,
    })
}

fn change(tool::TreeChange { path, before, after, patch }: tool::TreeChange) -> Option<Change> {
    let change = match (&before, &after) {
        (None, None) => return None,
        (None, Some(_)) => ChangeKind::Added,
        (Some(_), Some(_)) => ChangeKind::Changed,
        (Some(_), None) => ChangeKind::Removed,
    };
    let (patch, patch_omitted) = match patch {
        Some(Patch::Unified(text)) => (Some(text), None),
        Some(Patch::Binary) => (None, Some(Omission::Binary)),
        Some(Patch::TooLarge) => (None, Some(Omission::TooLarge)),
        None => (None, None),
    };
    let (before, after) = (before.map(entry), after.map(entry));
    is_path(&path).then(|| Change { path: path.to_string(), change, before, after, patch, patch_omitted })
}

fn entry(tool::TreeEntry { kind, mode, size, uid, gid }: tool::TreeEntry) -> Entry {
    let (kind, target) = match kind {
        TreeEntryKind::File => (EntryKind::File, None),
        TreeEntryKind::Directory => (EntryKind::Directory, None),
        TreeEntryKind::Symlink(target) => (EntryKind::Symlink, Some(target.to_string())),
        TreeEntryKind::Other => (EntryKind::Other, None),
    };
    Entry { kind, mode: mode & 0o7777, size, uid, gid, target }
}

/// A caller may join these to a directory of its own, so none may lead out of one.
fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0)
}

fn is_path(Name(path): &Name) -> bool {
    path.strip_prefix(b"/")
        .is_some_and(|rest| rest.is_empty() || rest.split(|byte| *byte == b'/').all(is_name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn paths(reported: &[&str]) -> Option<Vec<String>> {
        let after = json!({ "kind": "File", "mode": 420, "size": 0, "uid": 0, "gid": 0 });
        let lines: Vec<_> =
            reported.iter().map(|path| json!({ "path": path, "after": after }).to_string()).collect();
        let changes = parse(lines.join("\n").as_bytes(), change, |change| &change.path)?;
        Some(changes.into_iter().map(|change| change.path).collect())
    }

    #[test]
    fn paths_are_sorted_and_escaped_whatever_the_tool_did() {
        assert_eq!(
            paths(&["/a/b", "/a.b", "/\u{1b}", r"/\x41", "/"]).unwrap(),
            ["/", "/A", r"/\x1b", "/a.b", "/a/b"]
        );
    }

    #[test]
    fn a_path_that_no_walk_gives_spoils_the_report() {
        for reported in [&["a"][..], &["/a/../b"], &[r"/\x2e\x2e"], &["/a/"], &["/a\0"], &["/a", r"/\x61"]] {
            assert_eq!(paths(reported), None, "{reported:?}");
        }
    }
}
