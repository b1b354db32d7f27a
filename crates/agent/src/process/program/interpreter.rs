//! Why a program that exists is said not to: the kernel gives the same error for its interpreter or its loader.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use forkyard_protocol::Name;

use super::ProgramSpec;
use crate::root::GuestRoot;

/// As much as the kernel reads of a `#!` line.
const LINE_BYTES: u64 = 256;
/// Linkers put the loader's name right after the program headers.
const ELF_HEAD_BYTES: usize = 4096;
const PT_INTERP: usize = 3;
const CARRIAGE_RETURN: &str = "its #! line ends in a carriage return, so the script has Windows (CRLF) line ends. Save it with LF line ends";

/// `env` does start, and then fails to find a program whose name ends in a carriage return.
pub fn predict_failure(program: &ProgramSpec) -> Option<&'static str> {
    if !program.name.contains('/') || program.name.starts_with("/proc/") {
        return None;
    }
    let line = first_line(&open(&program.directory.join(&program.name)).ok()?)?;
    let mut words = words(&line);
    // With `-S` it takes a carriage return for a space.
    let fails = words.next()?.ends_with(b"/env") && !words.next()?.starts_with(b"-") && line.contains(&b'\r');
    fails.then_some(CARRIAGE_RETURN)
}

/// For a program that was not found.
pub fn diagnose(program: &ProgramSpec) -> Option<String> {
    let open = |directory: &str| open(&program.directory.join(directory).join(&program.name));
    if !program.name.contains('/') {
        return fault_of(&program.env.get("PATH")?.split(':').find_map(|directory| open(directory).ok())?);
    }
    match open("") {
        // Nothing on a drive is read here.
        Err(error) if error.kind() == ErrorKind::CrossesDevices => Some(
            "No such file or directory. If it exists, its interpreter or loader does not, or it has CRLF line ends"
                .to_owned(),
        ),
        file => fault_of(&file.ok()?),
    }
}

fn open(path: &Path) -> io::Result<File> {
    GuestRoot::at(Path::new("/"))?.file(path)
}

fn fault_of(file: &File) -> Option<String> {
    if let Some(line) = first_line(file) {
        let interpreter = words(&line).next()?;
        if interpreter.contains(&b'\r') {
            return Some(CARRIAGE_RETURN.to_owned());
        }
        return Some(format!("its interpreter {} is missing or cannot start", Name(interpreter.to_vec())));
    }
    let mut head = [0; ELF_HEAD_BYTES];
    let length = file.read_at(&mut head, 0).ok()?;
    let loader = Name(loader(&head[..length])?.to_vec());
    Some(format!("its loader {loader} is missing, so it was built for another C library or system"))
}

/// What follows `#!`.
fn first_line(file: &File) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    file.take(LINE_BYTES).read_to_end(&mut head).ok()?;
    Some(head.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?.to_vec())
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty())
}

/// The path in a little-endian ELF file's `PT_INTERP`.
fn loader(head: &[u8]) -> Option<&[u8]> {
    let number = |at: usize, size: usize| {
        let bytes = head.get(at..)?.get(..size)?;
        Some(bytes.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    };
    // The size of an offset, and where the file's header gives the table's offset and its entries' size.
    let (word, table_at, size_at) = match head.strip_prefix(b"\x7fELF")? {
        [1, 1, ..] => (4, 28, 42),
        [2, 1, ..] => (8, 32, 54),
        _ => return None,
    };
    let (table, size, count) = (number(table_at, word)?, number(size_at, 2)?, number(size_at + 2, 2)?);
    let mut entries = (0..count).map_while(|index| table.checked_add(index * size));
    let entry = entries.find(|entry| number(*entry, 4) == Some(PT_INTERP))?;
    head.get(number(entry + word, word)?..)?.split(|byte| *byte == 0).next()
}
