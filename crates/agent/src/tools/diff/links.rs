//! Finds the other names of candidates that are hard links.
//!
//! A send stream reports a change to an inode under one of its names only. Nothing but a search tells
//! the others, so the layer's directories are listed until all have been found.

use std::collections::HashMap;
use std::io;

use forkyard_protocol::{MAX_PATH_BYTES, Name};

use super::candidates::Candidates;
use crate::tools::tree::{TreeDirectory, join};

/// By inode, how many names have yet to be found.
type Missing = HashMap<u64, u32>;

pub fn add_other_names(layer: &TreeDirectory, candidates: &mut Candidates) -> io::Result<()> {
    if *candidates == Candidates::Whole {
        return Ok(());
    }
    let mut missing = Missing::new();
    count(layer, &Name::default(), candidates, &mut missing)?;
    missing.retain(|_, names| *names > 0);
    search(layer, &Name::default(), &mut missing, candidates)
}

fn count(
    directory: &TreeDirectory,
    path: &Name,
    candidates: &Candidates,
    missing: &mut Missing,
) -> io::Result<()> {
    let names: Vec<_> = match candidates {
        Candidates::Named(children) => children.keys().cloned().collect(),
        Candidates::Whole => directory.names()?.into_keys().collect(),
    };
    for name in names {
        let Some((status, candidates)) = directory.status(&name)?.zip(candidates.child(&name)) else {
            continue;
        };
        if status.other_names() > 0 {
            let seen_again = |names: &mut u32| *names = names.saturating_sub(1);
            missing.entry(status.inode()).and_modify(seen_again).or_insert(status.other_names());
        } else if status.kind().is_dir()
            && let Some((child, path)) = descend(directory, path, &name)?
        {
            count(&child, &path, candidates, missing)?;
        }
    }
    Ok(())
}

fn search(
    directory: &TreeDirectory,
    path: &Name,
    missing: &mut Missing,
    candidates: &mut Candidates,
) -> io::Result<()> {
    if missing.is_empty() {
        return Ok(());
    }
    for (name, found) in directory.names()? {
        if let Some(names) = missing.get_mut(&found.inode) {
            // A name that was a candidate already has been counted.
            if candidates.add(join(path, &name).0.split(|byte| *byte == b'/'), false) > 0 {
                *names -= 1;
            }
            if *names == 0 {
                missing.remove(&found.inode);
            }
        } else if found.kind.is_dir()
            && let Some((child, path)) = descend(directory, path, &name)?
        {
            search(&child, &path, missing, candidates)?;
        }
    }
    Ok(())
}

/// Stops where the comparison itself would.
fn descend(directory: &TreeDirectory, path: &Name, name: &Name) -> io::Result<Option<(TreeDirectory, Name)>> {
    let path = join(path, name);
    Ok(directory.enter(name)?.filter(|_| path.0.len() <= MAX_PATH_BYTES).map(|child| (child, path)))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn named(paths: &[&str]) -> Candidates {
        let mut candidates = Candidates::ITSELF;
        for path in paths {
            candidates.add(path.split('/').map(str::as_bytes), false);
        }
        candidates
    }

    #[test]
    fn every_name_of_a_candidate_is_added_and_no_other() {
        let layer = tempfile::tempdir().unwrap();
        let at = |name| layer.path().join(name);
        fs::create_dir_all(at("z/deep")).unwrap();
        for names in [["a", "b", "c", "z/deep/d"], ["other", "o2", "o3", "z/o4"]] {
            fs::write(at(names[0]), "").unwrap();
            names[1..].iter().for_each(|name| fs::hard_link(at(names[0]), at(name)).unwrap());
        }
        let mut candidates = named(&["a", "b", "absent"]);
        add_other_names(&TreeDirectory::open(layer.path()).unwrap(), &mut candidates).unwrap();
        assert_eq!(candidates, named(&["a", "b", "c", "z/deep/d", "absent"]));
    }
}
