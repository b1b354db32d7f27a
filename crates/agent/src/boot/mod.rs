//! Readies the guest's files, and keeps what every later command starts from.
//!
//! A resumed disk holds whatever its owner left there, and may be full. It must boot all the same, so
//! that they can get at their files: only the steps of a first boot can fail.

mod drives;
mod layout;
mod settings;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use forkyard_protocol::agent::{Boot, Spawn};

use crate::command::CommandLaunch;
use crate::process::ProgramSpec;
use crate::refusal::{Result, cannot_file, invalid};
use crate::root::GuestRoot;
use crate::users::GuestUser;

/// The uid and gid that stand in for a default user who has been deleted: those of Vercel's images.
const STAND_IN_ID: u16 = 1000;
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

const WRITE_OUT_TIME: Duration = Duration::from_secs(1);

pub struct BootedGuest {
    root: GuestRoot,
    user: String,
    /// Serves whenever the database no longer has the default user.
    user_at_boot: GuestUser,
    directory: PathBuf,
    env: BTreeMap<String, String>,
    has_new_bundle: bool,
}

pub fn boot(boot: Boot) -> Result<BootedGuest> {
    let path = Path::new("/");
    BootedGuest::boot(GuestRoot::at(path).map_err(cannot_file("open", path))?, boot)
}

impl BootedGuest {
    fn boot(root: GuestRoot, boot: Boot) -> Result<Self> {
        if let Some(name) = &boot.layout {
            layout::copy(&root, name)?;
        }
        let user = match GuestUser::find(&root, &boot.user) {
            Some(user) => user,
            None if boot.layout.is_none() => GuestUser::unlisted(STAND_IN_ID, STAND_IN_ID),
            None => {
                return Err(invalid(format_args!(
                    "the image has no user {} with ids up to 65535",
                    boot.user
                )));
            }
        };
        let has_new_bundle = settings::write(&root, &boot.certificates, boot.gateway_certificate.as_deref());
        let directory = Path::new("/").join(boot.cwd);
        // If this fails, each command that needs the directory is told why it cannot be entered.
        let _ = root.make_directories(&directory, Some((user.uid, user.gid)));
        for drive in &boot.drives {
            // A full drive can refuse even this, and must still be mounted so that it can be emptied.
            let _ = drives::hand_over(Path::new(drive), &user, &directory);
        }
        Ok(Self { root, user: boot.user, user_at_boot: user, directory, env: boot.env, has_new_bundle })
    }

    /// Gives back the memory that the boot has used for its files, once they have reached the disk.
    pub async fn tidy(self: Rc<Self>) {
        if self.has_new_bundle {
            tokio::time::sleep(WRITE_OUT_TIME).await;
            settings::uncache_bundle(&self.root);
        }
    }

    /// The default user as the database has them now, so that a change of groups shows in the next command.
    pub fn user(&self) -> GuestUser {
        GuestUser::find(&self.root, &self.user).unwrap_or_else(|| self.user_at_boot.clone())
    }

    pub fn name_of(&self, uid: u32) -> String {
        let number = uid.to_string();
        GuestUser::find(&self.root, &number).and_then(|user| user.name).unwrap_or(number)
    }

    /// Fills in what a request leaves to the sandbox's defaults.
    pub fn request(&self, spawn: Spawn) -> CommandLaunch {
        let mut user = self.user();
        let mut env = BTreeMap::from([("PATH".to_owned(), DEFAULT_PATH.to_owned())]);
        env.extend(identity(&user));
        env.extend(self.env.clone());
        if spawn.sudo {
            let (uid, gid) = (user.uid.as_raw().to_string(), user.gid.as_raw().to_string());
            let name = user.name.unwrap_or_else(|| format!("#{uid}"));
            env.extend(
                ["SUDO_USER", "SUDO_UID", "SUDO_GID"].map(str::to_owned).into_iter().zip([name, uid, gid]),
            );
            user = GuestUser::find(&self.root, "0").unwrap_or_else(|| GuestUser::unlisted(0, 0));
            env.extend(identity(&user));
        }
        env.extend(spawn.env);
        let directory = spawn.cwd.map_or_else(|| self.directory.clone(), |cwd| self.directory.join(cwd));
        CommandLaunch {
            program: ProgramSpec { name: spawn.program, args: spawn.args, env, directory, user },
            stdin: spawn.stdin,
            ends_group: spawn.ends_group,
            timeout: spawn.timeout_ms.map(Duration::from_millis),
        }
    }
}

fn identity(user: &GuestUser) -> impl Iterator<Item = (String, String)> {
    let names = user.name.iter().flat_map(|name| [("USER", name), ("LOGNAME", name)]);
    names.chain([("HOME", &user.home)]).map(|(variable, value)| (variable.to_owned(), value.clone()))
}

#[cfg(test)]
mod tests;
