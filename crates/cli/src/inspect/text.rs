//! Diffs and listings for people. Names arrive escaped.

use forkyard_wire::{Change, ChangeKind, Entry, EntryKind, NamedEntry, Omission, defuse};
use jiff::Timestamp;

/// Anywhere but on a terminal the patches are exact, and `patch -p1` or `git apply` takes the whole text.
pub fn diff(changes: &[Change], on_terminal: bool) -> String {
    if changes.is_empty() {
        return "No differences.".to_owned();
    }
    let mut text = String::new();
    for change in changes {
        let patch = change.patch.as_deref().unwrap_or_default();
        text +=
            &format!("{}\n{}", summary(change), if on_terminal { defuse(patch) } else { patch.to_owned() });
    }
    text.pop();
    text
}

pub fn listing(entries: &[NamedEntry]) -> String {
    if entries.is_empty() {
        return "The directory is empty.".to_owned();
    }
    let row = |NamedEntry { name, entry, modified_at }: &NamedEntry| {
        let Entry { mode, size, uid, gid, .. } = entry;
        let time =
            Timestamp::from_millisecond(*modified_at).map_or("?".to_owned(), |time| format!("{time:.0}"));
        let (kind, owner) = (noun(entry.kind), format!("{uid}:{gid}"));
        format!("{kind:9}  {mode:04o}  {owner:11}  {size:>11}  {time:20}  {name}{}", arrow(entry))
    };
    entries.iter().map(row).collect::<Vec<_>>().join("\n")
}

fn summary(change: &Change) -> String {
    let verb = match change.change {
        ChangeKind::Added => "added",
        ChangeKind::Changed => "changed",
        ChangeKind::Removed => "removed",
    };
    let mut states: Vec<_> = change.before.iter().chain(&change.after).map(describe).collect();
    states.dedup();
    let note = match change.patch_omitted {
        Some(Omission::Binary) => ", binary",
        Some(Omission::TooLarge) => ", too large for a patch",
        None => "",
    };
    format!("{verb:7}  {}  ({}{note})", change.path, states.join(" => "))
}

fn describe(entry: &Entry) -> String {
    let Entry { kind, mode, size, uid, gid, .. } = *entry;
    let size = if kind == EntryKind::File { format!(" {size} B") } else { String::new() };
    format!("{} {mode:04o} {uid}:{gid}{size}{}", noun(kind), arrow(entry))
}

fn arrow(entry: &Entry) -> String {
    entry.target.as_ref().map(|target| format!(" -> {target}")).unwrap_or_default()
}

fn noun(kind: EntryKind) -> &'static str {
    match kind {
        EntryKind::File => "file",
        EntryKind::Directory => "directory",
        EntryKind::Symlink => "symlink",
        EntryKind::Other => "other",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_is_exact_in_a_pipe_and_harmless_on_a_terminal() {
        let file = |mode| json!({ "type": "file", "mode": mode, "size": 7, "uid": 0, "gid": 5 });
        let change = json!({
            "path": "/a", "change": "changed", "before": file(0o644), "after": file(0o4755), "patch": "+\t\u{1b}[2J\r\n",
        });
        let changes = [serde_json::from_value(change).unwrap()];
        let summary = "changed  /a  (file 0644 0:5 7 B => file 4755 0:5 7 B)";
        assert_eq!(diff(&changes, false), format!("{summary}\n+\t\u{1b}[2J\r"));
        assert_eq!(diff(&changes, true), format!("{summary}\n+\t\\x1b[2J\\x0d"));
    }
}
