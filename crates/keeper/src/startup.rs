//! Starting the keeper's executable: the server's half, and then the keeper's.
//!
//! It inherits the server's standard error, the descriptors of [`spawn`] and one variable, and nothing else.

use std::convert::Infallible;
use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, io};

use forkyard_linux::process::{self, ForkOptions};
use forkyard_linux::signal;
use forkyard_linux::spawn::inherit;
use forkyard_protocol::datagram;
use rustix::fs::Mode;
use serde::{Deserialize, Serialize};

use crate::config::KeeperConfig;
use crate::daemon::{Daemon, log_error};
use crate::error::{Error, ErrorContext, Result, other};
use crate::executable::{self, AgentFiles};
use crate::requests::RequestHandler;
use crate::server_root::{Mirror, ServerRoot};
use crate::{data_dir, host, report, wait};

/// Holds the [`Orders`], as JSON.
const VARIABLE: &str = "FORKYARD_KEEPER";
/// Above every descriptor that the keeper is given.
const REPORT_DESCRIPTOR: RawFd = 8;

/// The static executables that `forkyard` carries.
#[derive(Clone, Copy, Debug)]
pub struct Executables {
    pub keeper: &'static [u8],
    pub agent: &'static [u8],
}

/// A keeper that is ready.
#[derive(Debug)]
pub struct SpawnedKeeper {
    pub control: OwnedFd,
    /// For [`confine_server`](crate::confine_server). The keeper keeps its files up to date.
    pub server_root: ServerRoot,
}

#[derive(Serialize, Deserialize)]
struct Orders {
    config: KeeperConfig,
    mirrored: Vec<PathBuf>,
}

/// Starts the keeper, from a process that is root, has one thread and has [locked](data_dir::lock) the data directory.
pub fn spawn(
    data_dir: &Path,
    config: KeeperConfig,
    executables: Executables,
) -> Result<SpawnedKeeper, Error> {
    let home = data_dir::subdirectory(&data_dir::open(data_dir)?, "keeper")?;
    let server_root = ServerRoot::create()?;
    let (control, low) = datagram::pair().step("make the control socket")?;
    let theirs = rustix::io::fcntl_dupfd_cloexec(low, REPORT_DESCRIPTOR).step("make the control socket")?;

    let orders = serde_json::to_string(&Orders { config, mirrored: Mirror::paths() });
    let variable = CString::new(format!("{VARIABLE}={}", orders.step("encode the keeper's settings")?));
    let variable = variable.step("encode the keeper's settings")?;
    let root = server_root.as_fd();
    process::fork(ForkOptions::default(), move || {
        let become_keeper = || -> Result<Infallible> {
            let keeper = executable::seal("forkyard-keeper", executables.keeper, 0o500)?;
            let AgentFiles { agent, monitor } = AgentFiles::seal(executables.agent)?;
            let (null, errors) = (host::open_null()?, io::stderr());
            let streams = [null.as_fd(), null.as_fd(), errors.as_fd()];
            let given = [theirs.as_fd(), root, agent.as_fd(), monitor.as_fd()];
            rustix::process::fchdir(&home).step("enter the keeper's directory")?;
            process::execute(keeper.as_fd(), c"forkyard-keeper", &variable, &[&streams[..], &given].concat())
                .step("execute the keeper")
        };
        report::send(&theirs, &become_keeper());
    })
    .step("fork the keeper")?;
    report::receive(&control, "the keeper")?;
    Ok(SpawnedKeeper { control, server_root })
}

/// The keeper's whole life.
pub fn run() -> ExitCode {
    let outcome = live();
    let code = if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    log_error(outcome);
    code
}

fn live() -> Result<()> {
    let orders = env::var(VARIABLE).map_err(|_| other("this program is started only by `forkyard serve`"))?;
    let Orders { config, mirrored } = serde_json::from_str(&orders).step("decode the keeper's settings")?;
    let [control, root, agent, monitor] =
        [3, 4, 5, 6].map(|number| inherit(number).step("inherit a descriptor"));
    let control = control?;
    let open = || {
        detach()?;
        let mirror = Mirror::new(root?.into(), mirrored)?;
        // Children inherit the lock, so this also waits for whatever a killed keeper had begun.
        let lock = host::open_private("lock")?;
        wait::lock(&lock).step("wait for the previous keeper to finish")?;
        let home = env::current_dir().step("find the keeper's directory")?;
        let agent = AgentFiles { agent: agent?.into(), monitor: monitor?.into() };
        Ok((lock, mirror, RequestHandler::open(&config, agent, &home)?))
    };
    let opened = open();
    report::send(&control, &opened);
    // The server says why it did not open.
    opened.map_or(Ok(()), |(_lock, mirror, handler)| Daemon::new(handler, control, mirror)?.serve())
}

fn detach() -> Result<()> {
    rustix::process::setsid().step("start a session")?;
    rustix::thread::set_name(c"forkyard-keeper").step("name the keeper")?;
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    process::replace_environment("PATH", host::PROGRAM_PATH).step("discard the environment")?;
    signal::reap_automatically(false).step("restore SIGCHLD")?;
    // An agent's parent exits once it has launched, and the host's init may be one that never reaps.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).step("become a subreaper")
}
