//! What a sandbox may ask to mount.

use std::collections::BTreeMap;

use forkyard_common::Result;
use forkyard_model::{ApiError, Mount, check_name};
use forkyard_protocol::storage::MountPath;
use forkyard_store::Mounts;

const MAX_MOUNTS: usize = 4;
/// How much of a path that is too long a refusal repeats.
const SHOWN_CHARACTERS: usize = 300;

pub fn parse(asked: &BTreeMap<String, Mount>) -> Result<Mounts, ApiError> {
    if asked.len() > MAX_MOUNTS {
        return Err(invalid(format!("there are more than {MAX_MOUNTS}")));
    }
    let mut mounts = Mounts::new();
    for (text, mount) in asked {
        let path = MountPath::try_from(text.clone())
            .map_err(|problem| invalid(format!("the path '{text:.SHOWN_CHARACTERS$}' {problem}")))?;
        check_name(&format!("mounts.{path}.drive"), &mount.drive)?;
        for (earlier, Mount { drive, .. }) in &mounts {
            if path.is_within(earlier.as_str()) || earlier.is_within(path.as_str()) {
                return Err(invalid(format!("the paths '{earlier}' and '{text}' overlap")));
            }
            if *drive == mount.drive {
                return Err(invalid(format!("the drive '{drive}' is at both '{earlier}' and '{path}'")));
            }
        }
        mounts.insert(path, mount.clone());
    }
    Ok(mounts)
}

pub fn invalid(problem: String) -> ApiError {
    ApiError::invalid("mounts", problem)
}
