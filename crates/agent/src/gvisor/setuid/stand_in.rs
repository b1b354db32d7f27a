//! Stands in for a setuid program towards its caller, with the caller's rights.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::{env, fs};

use forkyard_linux::{IoContext, setuid, signal};
use futures_util::{StreamExt, stream};
use rustix::fs::{Mode, OFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, UCred};
use rustix::process::{self, Signal};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::signal::unix::SignalKind;

use super::{LIMITS, MAX_DESCRIPTORS, SOCKET, SetuidOutcome, SetuidRequest};
use crate::message;

const PREFIX: &[u8] = b"--setuid=";
const RELAYED: [Signal; 8] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::TERM,
    Signal::WINCH,
];

/// The program that this process stands in for, if it does. Its own arguments follow.
pub fn program() -> Option<PathBuf> {
    Some(OsStr::from_bytes(env::args_os().next()?.as_bytes().strip_prefix(PREFIX)?).into())
}

pub fn run(path: &Path) -> io::Result<ExitCode> {
    let status = start_and_wait(path).step(format_args!("run {} with its owner's rights", path.display()))?;
    status.signal().into_iter().for_each(signal::raise_default);
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}

fn start_and_wait(path: &Path) -> io::Result<ExitStatus> {
    let (descriptors, inherited): (Vec<_>, Vec<_>) = inherited()?.into_iter().unzip();
    let (ignored_signals, relayed): (Vec<_>, Vec<_>) =
        RELAYED.map(Signal::as_raw).into_iter().partition(|number| signal::is_ignored(*number));
    let c_string = |text: OsString| CString::new(text.into_vec());
    let request = SetuidRequest {
        descriptors,
        args: env::args_os().skip(1).map(c_string).collect::<Result<_, _>>()?,
        env: env::vars_os()
            .map(|(name, value)| c_string([name, value].join("=".as_ref())))
            .collect::<Result<_, _>>()?,
        umask: process::umask(Mode::empty()).bits(),
        limits: LIMITS.map(process::getrlimit).map(|limit| (limit.current, limit.maximum)),
        ignored_signals,
    };
    let open = |path| rustix::fs::open(path, OFlags::PATH, Mode::empty());
    let files = [open(path)?, open(Path::new("/proc/self/cwd"))?];
    crate::on_one_thread(async {
        let listen = |number: i32| {
            let mut arrivals = tokio::signal::unix::signal(SignalKind::from_raw(number))?;
            Ok(stream::poll_fn(move |context| arrivals.poll_recv(context)).map(move |()| number))
        };
        let mut signals =
            stream::select_all(relayed.into_iter().map(listen).collect::<io::Result<Vec<_>>>()?);
        let connection = send(&request, files.into_iter().chain(inherited).collect())?;
        connection.set_nonblocking(true)?;
        let (input, mut output) = tokio::net::UnixStream::from_std(connection)?.into_split();
        let relay = async {
            while let Some(number) = signals.next().await {
                // If the launcher has gone, its answer or the lack of one says so.
                let _ = output.write_u8(u8::try_from(number).unwrap_or(0)).await;
            }
            std::future::pending().await
        };
        let mut input = BufReader::new(input);
        let outcome = tokio::select! {
            outcome = message::read_line::<SetuidOutcome>(&mut input) => outcome,
            never = relay => never,
        };
        let outcome =
            outcome.unwrap_or_else(|_| Err("its launcher was killed, or could not start".to_owned()));
        outcome.map(ExitStatus::from_raw).map_err(io::Error::other)
    })
}

fn inherited() -> io::Result<Vec<(RawFd, OwnedFd)>> {
    let names =
        fs::read_dir("/proc/self/fd")?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    // The listing's own descriptor is among them, and has been closed since.
    let is_open = |name: &&OsString| Path::new("/proc/self/fd").join(name).is_symlink();
    let numbers: Vec<RawFd> =
        names.iter().filter(is_open).filter_map(|name| name.to_str()?.parse().ok()).collect();
    numbers.into_iter().map(|number| Ok((number, setuid::copy_inherited(number)?))).collect()
}

fn send(request: &SetuidRequest, files: Vec<OwnedFd>) -> io::Result<UnixStream> {
    let mut connection = UnixStream::connect(SOCKET)?;
    let mut space =
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS), ScmCredentials(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let files: Vec<_> = files.iter().map(AsFd::as_fd).collect();
    let caller = UCred { pid: process::getpid(), uid: process::getuid(), gid: process::getgid() };
    if !control.push(SendAncillaryMessage::ScmCredentials(caller))
        || !control.push(SendAncillaryMessage::ScmRights(&files))
    {
        return Err(io::Error::other("it would inherit too many open files"));
    }
    rustix::net::sendmsg(&connection, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    connection.write_all(&message::line(request))?;
    Ok(connection)
}
