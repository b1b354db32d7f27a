//! Keeping files that were removed from an `epoll` set from coming back in a restore.
//!
//! Before April 2026 gVisor can save such a file's entry, and then reports its events with the data that the program
//! has long freed. Programs crash, or spin. Debian 13 has such a release. An entry whose mask is zero stays silent.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use super::state_file::{SavedType, SavedValue, StateReader};

const ENTRY: &str = "pkg/sentry/vfs.epollInterest";
const KEY: &str = "pkg/sentry/vfs.epollInterestKey";

/// A file in another format is of a later release, and is left as it is.
pub fn silence_removed_entries(mut file: &File) -> io::Result<()> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let Some(mut reader) = StateReader::new(&bytes) else { return Ok(()) };
    loop {
        let (mut masks, mut in_use) = (Vec::new(), HashSet::new());
        let read = reader.graph(|number, object, types| match &object {
            SavedValue::Map(entries) => in_use.extend(entries.iter().filter_map(|entry| match entry {
                (key, SavedValue::Reference(entry)) => field(key, types, KEY, "num").map(|_| *entry),
                _ => None,
            })),
            _ => {
                if let Some(SavedValue::Unsigned(place)) = field(&object, types, ENTRY, "mask") {
                    masks.push((number, place.clone()));
                }
            }
        });
        let Some(()) = read else { return Ok(()) };
        for (_, place) in masks.into_iter().filter(|(number, _)| !in_use.contains(number)) {
            file.write_all_at(&reader.zeroed(place.clone()), place.start as u64)?;
        }
    }
}

/// `None` unless the value is a struct of that type.
fn field<'a>(
    value: &'a SavedValue,
    types: &[SavedType],
    type_name: &str,
    name: &str,
) -> Option<&'a SavedValue> {
    let SavedValue::Struct(number, fields) = value else { return None };
    let SavedValue::Fields(fields) = &**fields else { return None };
    let kind = types.get(usize::try_from(*number).ok()?.checked_sub(1)?).filter(|it| it.name == type_name)?;
    fields.get(kind.fields.iter().position(|it| it == name)?)
}
