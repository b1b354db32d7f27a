//! What a sandbox may ask to mount.

use std::collections::BTreeMap;

use forkyard_protocol::storage::MountPath;
use forkyard_store::{DriveRecord, Mounts, Settings};
use forkyard_wire::{ApiError, Mount, ProjectId, SandboxRequest, check_name};

use crate::Control;
use crate::error::Result;

const MAX_MOUNTS: usize = 4;
/// How much of a path that is too long a refusal repeats.
const SHOWN_CHARACTERS: usize = 300;

impl Control {
    /// The mounts that a request asks for, if any. Their drives must exist, but need not be free.
    pub(crate) async fn mounts(
        &self,
        project: &ProjectId,
        settings: &Settings,
        request: &SandboxRequest,
    ) -> Result<Option<Mounts>> {
        let mounts = request.mounts.as_ref().map(parse).transpose()?;
        for (path, mount) in mounts.iter().flatten() {
            self.mountable_drive(project, settings, path, mount).await?;
        }
        Ok(mounts)
    }

    /// A missing drive is no 404, which on a resume the clients would take for a missing sandbox.
    pub(super) async fn mountable_drive(
        &self,
        project: &ProjectId,
        Settings { region, .. }: &Settings,
        path: &MountPath,
        Mount { drive: name, .. }: &Mount,
    ) -> Result<DriveRecord> {
        let problem = match self.store.drive_named(project, name).await? {
            Some(drive) if drive.region == *region => return Ok(drive),
            Some(drive) => format!("is in the region {}, and the sandbox in {region}", drive.region),
            None => "does not exist in this project under that name".to_owned(),
        };
        Err(invalid(format!("the drive '{name}' for '{path}' {problem}")).into())
    }
}

fn parse(asked: &BTreeMap<String, Mount>) -> Result<Mounts, ApiError> {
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

fn invalid(problem: String) -> ApiError {
    ApiError::invalid("mounts", problem)
}
