//! Guests' AppArmor profiles.
//!
//! The kernel gives an unconfined process the profile that matches the path of the program that it runs,
//! even if the path is in a guest's root. So a guest's `man` or `rsyslogd` would be held to the host's
//! rules for its own. A process that has a profile, or is in another policy namespace, is given none.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::Command;

use rustix::fs::{CWD, Mode, OFlags};

use crate::error::{ErrorContext, Result, Unless, other};
use crate::host;
use crate::mounts::{self, INERT};

const PROFILES: &str = include_str!("guests.apparmor");
const PARSER: &str = "apparmor_parser";
const SECURITY_FS: &str = "/sys/kernel/security";
const NAMESPACE: &str = "forkyard";

#[derive(Clone, Copy)]
pub enum AppArmor {
    Off,
    Profiles,
    /// The host has nothing to compile profiles with, so guests get a policy namespace that has none.
    Namespace,
}

impl AppArmor {
    /// Loads the profiles, replacing those of another release. The caller must have hidden its mounts.
    pub fn prepare() -> Result<Self> {
        let enabled =
            fs::read_to_string("/sys/module/apparmor/parameters/enabled").unless(ErrorKind::NotFound);
        if enabled.step("ask whether AppArmor is on")?.is_none_or(|answer| answer.trim() != "Y") {
            return Ok(Self::Off);
        }
        // A container, even a privileged one, is not given this.
        if !Path::new(SECURITY_FS).join("apparmor").exists() {
            mounts::attach(mounts::create("securityfs", &[], INERT)?, CWD, SECURITY_FS)?;
        }
        let has_parser =
            std::env::split_paths(host::PROGRAM_PATH).any(|directory| directory.join(PARSER).is_file());
        let mode = if has_parser { Self::Profiles } else { Self::Namespace };
        mode.load().map(|()| mode)
    }

    /// Takes effect when the caller executes the agent. Until then it keeps the keeper's rights, and so
    /// does the overlay that it mounts.
    pub fn confine_on_exec(self, profile: &str) -> Result<()> {
        let request = match self {
            Self::Off => return Ok(()),
            Self::Profiles => format!("exec {profile}"),
            Self::Namespace => format!("exec :{NAMESPACE}:unconfined"),
        };
        let (file, step) = ("/proc/self/attr/apparmor/exec", "take the AppArmor profile");
        if host::try_set(file, &request).unless(ErrorKind::NotFound).step(step)?.is_none() {
            // `aa-remove-unknown` unloads every profile that is not in `/etc/apparmor.d`.
            self.load()?;
            host::try_set(file, &request).step(step)?;
        }
        Ok(())
    }

    /// Whether a process, given by its directory in `/proc`, still has its profile. Unloading one frees them all.
    pub fn still_confines(self, process: &File, profile: &str) -> io::Result<bool> {
        let Self::Profiles = self else { return Ok(true) };
        let label = rustix::fs::openat(process, "attr/apparmor/current", OFlags::CLOEXEC, Mode::empty())?;
        Ok(io::read_to_string(File::from(label))?.split(' ').next() == Some(profile))
    }

    fn load(self) -> Result<()> {
        match self {
            Self::Off => Ok(()),
            Self::Profiles => {
                let (text, mut writer) = io::pipe().step("make a pipe")?;
                // It fits in the pipe.
                writer.write_all(PROFILES.as_bytes()).step("write out the AppArmor profiles")?;
                drop(writer);
                let mut parser = Command::new(PARSER);
                parser.args(["--replace", "--skip-cache"]).env("PATH", host::PROGRAM_PATH).stdin(text);
                let output = parser.output().step(format_args!("run {PARSER}"))?;
                let complaint = String::from_utf8_lossy(&output.stderr);
                let refusal =
                    || other(format_args!("cannot load the AppArmor profiles: {}", complaint.trim()));
                output.status.success().then_some(()).ok_or_else(refusal)
            }
            Self::Namespace => {
                let made = fs::create_dir(format!("{SECURITY_FS}/apparmor/policy/namespaces/{NAMESPACE}"));
                made.unless(ErrorKind::AlreadyExists).map(drop).step("make an AppArmor namespace")
            }
        }
    }
}
