//! Reading `/proc`. Any process may end, or rename itself, meanwhile.

use std::fs;

/// The ids of all processes.
pub fn processes() -> impl Iterator<Item = u32> {
    ids_in("/proc".into())
}

/// The ids of a process's threads.
pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    ids_in(format!("/proc/{pid}/task"))
}

fn ids_in(directory: String) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The numbers on one line of a process's `status`. The first line is a name that the process chose, and gVisor
/// leaves line ends in it, so the last line that matches counts.
pub fn status_numbers(status: &[u8], name: &str) -> impl Iterator<Item = u32> {
    let mut lines = status.rsplit(|byte| *byte == b'\n');
    let line = lines.find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"));
    let text = line.and_then(|line| str::from_utf8(line).ok()).unwrap_or_default();
    text.split_ascii_whitespace().map_while(|number| number.parse().ok())
}

/// The number after `name` in lines of names and numbers, such as `meminfo` and a cgroup's statistics.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.split_whitespace().next()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_a_line() {
        let status = b"Name:\tx\nGroups:\t0\nUid:\t7\t8\t7\t8\nGroups:\t27 1000 \n";
        assert_eq!(Vec::from_iter(status_numbers(status, "Groups")), [27, 1000]);
        assert_eq!(field("file_mapped 1\nfile 2\n", "file"), Some(2));
    }
}
