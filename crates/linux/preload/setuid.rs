//! Replaces a program that should have been given other ids with the agent's stand-in, which has it started properly.

use core::ffi::{CStr, c_char, c_int, c_long, c_ulong};

use crate::libc::{PATH_BYTES, SYS_STATX, execve, getauxval, readlinkat, syscall};

const AGENT: &CStr = c"/dev/.forkyard-agent";
/// It exists only where gVisor ignores setuid bits.
const SOCKET: &CStr = c"/dev/.forkyard-setuid";
const OWN_FILE: &CStr = c"/proc/self/exe";
/// The stand-in's first argument is this and the program's path.
const PREFIX: &[u8] = b"--setuid=";

const AT_FDCWD: c_int = -100;
const STATX_MODE_AND_OWNER: c_long = 0x1a;
const AT_EUID: c_ulong = 12;
const AT_EGID: c_ulong = 14;
const SETUID: u16 = 0o4000;
/// Without the group's right to execute, the bit means something else.
const SETGID: u16 = 0o2010;
const WRITABLE_BY_OTHERS: u16 = 0o022;

#[repr(C, align(8))]
struct Statx {
    _before: [u32; 5],
    uid: u32,
    gid: u32,
    mode: u16,
    _after: [u16; 113],
}

/// # Safety
///
/// The arrays must be those that the kernel laid on the stack, just above the count of the arguments.
pub unsafe fn hand_over(arguments: *mut *const c_char, environment: *const *const c_char) {
    // In a user namespace the socket is not root's. There Linux ignores the bits too.
    let is_served = || status(SOCKET).is_some_and(|socket| socket.uid == 0);
    if !status(OWN_FILE).is_some_and(|file| is_roots_alone(&file) && needs_other_ids(&file)) || !is_served() {
        return;
    }
    let mut first = [0_u8; PREFIX.len() + PATH_BYTES + 1];
    first[..PREFIX.len()].copy_from_slice(PREFIX);
    // SAFETY: the buffer has room for the path and a NUL after it. The place before the arguments holds their
    // count, and gets it back if the program goes on as it is.
    unsafe {
        if readlinkat(AT_FDCWD, OWN_FILE.as_ptr().cast(), first.as_mut_ptr().add(PREFIX.len()), PATH_BYTES)
            > 0
        {
            let longer = arguments.sub(1);
            let count = longer.replace(first.as_ptr().cast());
            execve(AGENT.as_ptr(), longer, environment);
            longer.write(count);
        }
    }
}

/// The agent starts no other. Those run as on a filesystem that is mounted `nosuid`.
fn is_roots_alone(file: &Statx) -> bool {
    file.uid == 0 && file.mode & WRITABLE_BY_OTHERS == 0
}

fn needs_other_ids(file: &Statx) -> bool {
    let (user, group) = (getauxval(AT_EUID), getauxval(AT_EGID));
    (file.mode & SETUID != 0 && c_ulong::from(file.uid) != user)
        || (file.mode & SETGID == SETGID && c_ulong::from(file.gid) != group && user != 0)
}

fn status(path: &CStr) -> Option<Statx> {
    let mut file = Statx { _before: [0; 5], uid: 0, gid: 0, mode: 0, _after: [0; 113] };
    let [directory, flags] = [AT_FDCWD, 0].map(c_long::from);
    // SAFETY: the kernel writes one `statx`, of 256 bytes.
    let result =
        unsafe { syscall(SYS_STATX, directory, path.as_ptr(), flags, STATX_MODE_AND_OWNER, &raw mut file) };
    (result == 0).then_some(file)
}
