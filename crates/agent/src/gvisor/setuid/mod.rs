//! Setuid programs, under a gVisor that ignores their bits.
//!
//! ```text
//! sudo ──exec──▶ stand-in ──socket──▶ launcher ──▶ sudo
//! (the caller's ids)                  (root)       (the ids that Linux would give)
//! ```
//!
//! [A library](forkyard_linux::GVISOR_PRELOAD) turns the program into a [stand-in](stand_in), which sends all that
//! it inherited and then passes signals on. For each connection the agent starts a [launcher]. That learns who
//! calls from the kernel alone, and grants what the file's own mode grants. The program decides the rest.

pub mod launcher;
pub mod stand_in;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::PermissionsExt;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::Resource;
use serde::{Deserialize, Serialize};
use tokio::io::BufReader;
use tokio::net::{UnixListener, UnixStream};

use crate::message;
use crate::process::{Processes, ProgramSpec};
use crate::users::GuestUser;

const SOCKET: &str = "/dev/.forkyard-setuid";
/// The most that one message can carry.
const MAX_DESCRIPTORS: usize = 253;
/// The caller's own limits are passed on, where they are no higher than the launcher's.
const LIMITS: [Resource; 6] =
    [Resource::As, Resource::Cpu, Resource::Data, Resource::Fsize, Resource::Nofile, Resource::Stack];
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// One line. A byte comes before it, with the descriptors: the program's file, the directory, and then these.
/// Each byte after it is the number of a signal for the program.
#[derive(Serialize, Deserialize)]
struct SetuidRequest {
    descriptors: Vec<RawFd>,
    args: Vec<CString>,
    env: Vec<CString>,
    umask: u32,
    /// Soft and hard, in the order of [`LIMITS`].
    limits: [(Option<u64>, Option<u64>); LIMITS.len()],
    ignored_signals: Vec<i32>,
}

/// The one line that answers it: the program's wait status, or why it did not start.
type SetuidOutcome = Result<i32, String>;

/// The stand-in that each running launcher works for, by their process ids.
pub type Callers = Rc<RefCell<HashMap<u32, u32>>>;

pub fn listen() -> io::Result<UnixListener> {
    let listener = UnixListener::bind(SOCKET)?;
    fs::set_permissions(SOCKET, Permissions::from_mode(0o666))?;
    Ok(listener)
}

pub async fn serve(listener: UnixListener, processes: Rc<Processes>, callers: Callers) {
    loop {
        match listener.accept().await {
            Ok((connection, _)) => {
                drop(tokio::task::spawn_local(launch(connection, Rc::clone(&processes), Rc::clone(&callers))))
            }
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// After a failure the connection closes, and the stand-in says so.
async fn launch(connection: UnixStream, processes: Rc<Processes>, callers: Callers) -> Option<()> {
    let program = ProgramSpec {
        name: "/proc/self/exe".to_owned(),
        args: vec![launcher::ARGUMENT.to_owned()],
        env: BTreeMap::new(),
        directory: "/".into(),
        user: GuestUser::unlisted(0, 0),
    };
    let connection = connection.into_std().ok()?.into();
    let (output, its_output) = program.output_pipe().ok()?;
    let launcher = processes.spawn(program, [Some(connection), Some(its_output), None]).await.ok()?;
    if let Ok(caller) = message::read_line(&mut BufReader::new(output)).await {
        callers.borrow_mut().insert(launcher.id(), caller);
    }
    launcher.exit().await;
    callers.borrow_mut().remove(&launcher.id());
    Some(())
}
