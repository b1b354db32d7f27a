//! Describes a program to the kernel, and its failure to start to the caller.

mod interpreter;

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use forkyard_linux::spawn::{Cgroup, SpawnFailure, SpawnPlan, SpawnStep, Stdio};
use forkyard_protocol::agent::{Refusal, RefusalKind};
use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::pipe::PipeFlags;
use tokio::net::unix::pipe::{Receiver, Sender};

use crate::refusal::{Result, cannot, invalid, refuse};
use crate::users::GuestUser;

pub struct ProgramSpec {
    pub name: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub directory: PathBuf,
    pub user: GuestUser,
}

/// A program's text in the form that the kernel takes.
pub(super) struct Strings {
    name: CString,
    args: Vec<CString>,
    env: Vec<CString>,
    directory: CString,
}

impl ProgramSpec {
    /// Makes a pipe for the program to read: our end, and its end.
    pub fn input_pipe(&self) -> Result<(Sender, OwnedFd)> {
        self.pipe(|read, write| Ok((Sender::from_owned_fd(write)?, read)))
    }

    /// Makes a pipe for the program to write: our end, and its end.
    pub fn output_pipe(&self) -> Result<(Receiver, OwnedFd)> {
        self.pipe(|read, write| Ok((Receiver::from_owned_fd(read)?, write)))
    }

    /// Opening `/dev/stderr` opens the pipe anew, which its owner and mode must allow, also after
    /// `sudo -u`. Others gain nothing: they can reach it only through a process that they may trace.
    fn pipe<T>(&self, share: impl FnOnce(OwnedFd, OwnedFd) -> io::Result<T>) -> Result<T> {
        let make = || {
            let (read, write) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
            match rustix::fs::fchmod(&read, Mode::from(0o666)) {
                // gVisor's pipes have a fixed mode.
                Err(Errno::PERM) => {}
                changed => changed?,
            }
            rustix::fs::fchown(&read, Some(self.user.uid), Some(self.user.gid))?;
            share(read, write)
        };
        make().map_err(|error| {
            cannot(RefusalKind::Internal, format_args!("make a pipe for {}", self.name), error)
        })
    }

    /// Refuses what could not be passed on, and a script whose first line is sure to fail.
    pub(super) fn strings(&self) -> Result<Strings> {
        if let Some(fault) = interpreter::predict_failure(self) {
            return Err(self.unexecutable(fault));
        }
        let variable = |(name, value): (&String, &String)| {
            if name.is_empty() || name.contains('=') {
                return Err(invalid("the name of an environment variable is empty or holds `=`"));
            }
            c_string("an environment variable", format!("{name}={value}"))
        };
        Ok(Strings {
            name: c_string("the command", self.name.as_str())?,
            args: self.args.iter().map(|arg| c_string("an argument", arg.as_str())).collect::<Result<_>>()?,
            env: self.env.iter().map(variable).collect::<Result<_>>()?,
            directory: c_string("cwd", self.directory.as_os_str().as_bytes())?,
        })
    }

    pub(super) fn explain(&self, SpawnFailure { step, errno }: SpawnFailure) -> Refusal {
        let name = &self.name;
        if matches!(step, SpawnStep::Execute)
            && errno == Errno::NOENT
            && let Some(fault) = interpreter::diagnose(self)
        {
            return self.unexecutable(&fault);
        }
        let (kind, action) = match step {
            SpawnStep::Confine => (RefusalKind::Internal, format!("confine {name}")),
            SpawnStep::ChangeUser => {
                (RefusalKind::Invalid, format!("run {name} as user {}", self.user.uid.as_raw()))
            }
            SpawnStep::EnterDirectory => {
                (RefusalKind::Invalid, format!("enter cwd {}", self.directory.display()))
            }
            SpawnStep::Execute if errno == Errno::TOOBIG => {
                (RefusalKind::Invalid, format!("pass args and env to {name}"))
            }
            SpawnStep::Execute => (RefusalKind::ExecutableNotFound, format!("execute {name}")),
        };
        cannot(kind, action, errno)
    }

    fn unexecutable(&self, fault: &str) -> Refusal {
        refuse(RefusalKind::ExecutableNotFound, format_args!("cannot execute {}: {fault}", self.name))
    }
}

impl Strings {
    pub fn plan<'a>(
        &'a self,
        user: &'a GuestUser,
        stdio: Stdio<'a>,
        cgroup: Cgroup<'a>,
        new_session: bool,
    ) -> SpawnPlan<'a> {
        SpawnPlan {
            program: &self.name,
            args: &self.args,
            env: &self.env,
            directory: &self.directory,
            uid: user.uid,
            gid: user.gid,
            groups: &user.groups,
            stdio,
            cgroup,
            new_session,
        }
    }
}

fn c_string(what: &str, text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|_| invalid(format_args!("{what} holds a NUL byte")))
}
