//! Starts one setuid program for the stand-in on standard input. It runs as root, and trusts nothing that it is sent.
//!
//! It prints the stand-in's process id, for the agent.

use std::ffi::CString;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::thread;

use forkyard_linux::setuid::{self, IdPair, SetuidPlan};
use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, UCred};
use rustix::process::{self, Gid, Pid, Rlimit, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::{LIMITS, MAX_DESCRIPTORS, SetuidOutcome, SetuidRequest};
use crate::{message, procfs};

/// The argument that makes the agent's executable a launcher.
pub const ARGUMENT: &str = "--setuid-launcher";

const SETUID: u32 = 0o4000;
/// Without the group's right to execute, the bit means something else.
const SETGID: u32 = 0o2010;
const WRITABLE_BY_OTHERS: u32 = 0o022;
/// A terminal sends these to a whole process group.
const FROM_TERMINALS: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::WINCH];

struct SetuidCaller {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
}

pub fn run() -> io::Result<()> {
    let mut connection = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    connection.set_nonblocking(false)?;
    let outcome: SetuidOutcome = serve(&connection).map_err(|error| error.to_string());
    connection.write_all(&message::line(&outcome))
}

fn serve(connection: &UnixStream) -> io::Result<i32> {
    let (sender, files) = receive(connection)?;
    message::print(&sender.pid.as_raw_pid())?;
    let mut input = BufReader::new(connection.try_clone()?);
    let request = message::read_line_blocking(&mut input).map_err(io::Error::other)?;
    let program = start(&SetuidCaller::identify(sender)?, request, files)?;
    thread::Builder::new().spawn(move || relay(input, program))?;
    // Until it is reaped, its id can pass to no other process that the relay would then signal.
    process::waitid(WaitId::Pid(program), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)?;
    let _ended = RELAYING.lock().map(std::mem::forget);
    Ok(process::waitpid(Some(program), WaitOptions::empty())?.ok_or(Errno::CHILD)?.1.as_raw())
}

/// Held while a signal is sent, and for good once the program has ended.
static RELAYING: std::sync::Mutex<()> = std::sync::Mutex::new(());

fn relay(input: impl BufRead, program: Pid) {
    let signals =
        input.bytes().map_while(Result::ok).filter_map(|number| Signal::from_named_raw(number.into()));
    // The input ends when the stand-in has been killed.
    for signal in signals.chain([Signal::KILL]) {
        let _relaying = RELAYING.lock();
        let _ = if signal == Signal::KILL || FROM_TERMINALS.contains(&signal) {
            process::kill_process_group(program, signal)
        } else {
            process::kill_process(program, signal)
        };
    }
}

/// This gVisor answers `SO_PEERCRED` with the asker's own ids. Those in a message it does check.
fn receive(connection: &UnixStream) -> io::Result<(UCred, Vec<OwnedFd>)> {
    rustix::net::sockopt::set_socket_passcred(connection, true)?;
    let mut space =
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS), ScmCredentials(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        connection,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let (mut sender, mut files) = (None, Vec::new());
    for message in control.drain() {
        match message {
            RecvAncillaryMessage::ScmCredentials(credentials) => sender = Some(credentials),
            RecvAncillaryMessage::ScmRights(rights) => files.extend(rights),
            _ => {}
        }
    }
    Ok((sender.ok_or(Errno::PERM)?, files))
}

fn start(caller: &SetuidCaller, request: SetuidRequest, files: Vec<OwnedFd>) -> io::Result<Pid> {
    let mut files = files.into_iter();
    let (program, directory) = files.next().zip(files.next()).ok_or(Errno::INVAL)?;
    let path = fs::read_link(format!("/proc/self/fd/{}", program.as_raw_fd()))?;
    let file = File::from(program).metadata()?;
    let (user, group) = caller.ids_for(&file)?;
    let limits = LIMITS.into_iter().zip(request.limits).map(|(resource, (current, maximum))| {
        let ceiling = process::getrlimit(resource).maximum;
        let lowered = |asked: Option<u64>| asked.into_iter().chain(ceiling).min();
        (resource, Rlimit { current: lowered(current), maximum: lowered(maximum) })
    });
    setuid::start(&SetuidPlan {
        path: &CString::new(path.into_os_string().into_vec())?,
        file: &file,
        args: &request.args,
        env: &request.env,
        directory: directory.as_fd(),
        descriptors: &Vec::from_iter(request.descriptors.into_iter().zip(files)),
        umask: Mode::from_bits_truncate(request.umask),
        limits: &Vec::from_iter(limits),
        ignored_signals: &request.ignored_signals,
        user,
        group,
        groups: &Vec::from_iter(caller.groups.iter().copied().map(Gid::from_raw)),
    })
}

impl SetuidCaller {
    /// Refuses one that has been confined within the sandbox, since the program would start outside all that.
    fn identify(sender: UCred) -> io::Result<Self> {
        let directory = format!("/proc/{}", sender.pid.as_raw_pid());
        let status = fs::read(format!("{directory}/status"))?;
        let numbers = |name| Vec::from_iter(procfs::status_numbers(&status, name));
        let (uid, gid) = (sender.uid.as_raw(), sender.gid.as_raw());
        let is_shared = |link: &str| {
            let [own, theirs] =
                ["/proc/self", &directory].map(|process| fs::read_link(format!("{process}/{link}")).ok());
            own.is_some() && own == theirs
        };
        // This gVisor's links do not tell user namespaces apart.
        let [own_ids, their_ids] =
            ["/proc/self", &directory].map(|process| fs::read(format!("{process}/uid_map")));
        let is_free = ["root", "ns/mnt", "ns/net", "ns/pid"].into_iter().all(is_shared)
            && own_ids? == their_ids?
            && numbers("Seccomp") == [0];
        if !is_free || numbers("Uid").first() != Some(&uid) || numbers("Gid").first() != Some(&gid) {
            return Err(io::Error::other(
                "its caller is confined by a namespace, a changed root or a filter",
            ));
        }
        Ok(Self { uid, gid, groups: numbers("Groups") })
    }

    /// What Linux would give: a refusal, or the ids of the user and of the group.
    fn ids_for(&self, file: &Metadata) -> io::Result<(IdPair, IdPair)> {
        let (mode, is_member) = (file.mode(), self.gid == file.gid() || self.groups.contains(&file.gid()));
        let right_to_execute = match (self.uid, is_member) {
            (0, _) => 0o111,
            (uid, _) if uid == file.uid() => 0o100,
            (_, true) => 0o010,
            (_, false) => 0o001,
        };
        if !file.is_file() || mode & right_to_execute == 0 {
            return Err(Errno::ACCESS.into());
        }
        if file.uid() != 0 || mode & WRITABLE_BY_OTHERS != 0 {
            return Err(io::Error::other("its file is not root's alone"));
        }
        let ids =
            |real, bits, owner| IdPair { real, effective: if mode & bits == bits { owner } else { real } };
        Ok((ids(self.uid, SETUID, file.uid()), ids(self.gid, SETGID, file.gid())))
    }
}
