//! Gives `bwrap` the `clone` and the `openat2` that it expects of Linux. No other program is touched.

use core::ffi::{CStr, c_int, c_long, c_ulong};
use core::slice;

use crate::libc::{self, O_NOFOLLOW, O_PATH, PATH_BYTES};

const AT_PHDR: c_ulong = 3;
const AT_PHNUM: c_ulong = 5;
const AT_PAGESZ: c_ulong = 6;
const PT_PHDR: u32 = 6;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const READ: c_int = 1;
const READ_AND_WRITE: c_int = 3;

const CLONE_NEWNS: c_int = 0x0002_0000;
const CLONE_NEWNET: c_int = 0x4000_0000;
/// `RESOLVE_IN_ROOT` and `RESOLVE_NO_MAGICLINKS`.
const IN_ROOT: u64 = 0x12;
const MAX_LINKS: usize = 40;
const MAX_DEPTH: usize = 256;

/// An ELF program header.
#[repr(C)]
struct Segment {
    kind: u32,
    _flags_and_offset: [u32; 3],
    address: usize,
    _physical_address_and_stored_size: [usize; 2],
    size: usize,
    _alignment: usize,
}

/// Points the program's own reference to `syscall`, which the loader has put in its read-only data, at [`serve`].
///
/// # Safety
///
/// The program must not have begun.
pub unsafe fn intercept() {
    let [table, count, page] = [AT_PHDR, AT_PHNUM, AT_PAGESZ].map(|key| libc::getauxval(key) as usize);
    // SAFETY: glibc has set the name, and the kernel has mapped the headers.
    let (name, segments) = unsafe {
        (
            CStr::from_ptr(libc::program_invocation_short_name),
            slice::from_raw_parts(table as *const Segment, count),
        )
    };
    let find = |kind| segments.iter().find(|segment| segment.kind == kind);
    let (true, Some(headers), Some(linked)) = (name == c"bwrap", find(PT_PHDR), find(PT_GNU_RELRO)) else {
        return;
    };
    let start = table.wrapping_sub(headers.address).wrapping_add(linked.address);
    let (first_page, end) = (start & !(page - 1), start + linked.size);
    // SAFETY: the segment is mapped, and the pages that the loader protected are writable while it is changed.
    unsafe {
        let protect = |rights| libc::mprotect(first_page, (end & !(page - 1)) - first_page, rights) == 0;
        if protect(READ_AND_WRITE) {
            let words = slice::from_raw_parts_mut((start & !7) as *mut *const (), linked.size / 8);
            words
                .iter_mut()
                .filter(|word| **word == libc::syscall as *const ())
                .for_each(|word| *word = serve as _);
            protect(READ);
        }
    }
}

/// # Safety
///
/// As for `syscall`, with which it shares its calling convention.
unsafe extern "C" fn serve(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    // SAFETY: the caller promises that the arguments are those of the call. `openat2` has its flags, its mode and
    // its rules behind the third.
    unsafe {
        match number {
            libc::SYS_CLONE if b == 0 => fork_into_namespaces(a as c_int),
            libc::SYS_OPENAT2 if let [flags, 0, IN_ROOT] = *(c as *const [u64; 3]) => {
                open_in_root(a as c_int, CStr::from_ptr(b as *const _).to_bytes(), flags as c_int).into()
            }
            _ => libc::syscall(number, a, b, c, d, e, f),
        }
    }
}

/// An older gVisor gives a mount namespace to the parent's user namespace, unless the child asks for it.
fn fork_into_namespaces(flags: c_int) -> c_long {
    // SAFETY: without a stack of its own, the child has a copy of the caller's memory.
    let child = unsafe {
        libc::syscall(
            libc::SYS_CLONE,
            c_long::from((flags & !CLONE_NEWNS).cast_unsigned()),
            0_i64,
            0_i64,
            0_i64,
            0_i64,
        )
    };
    if child == 0 && libc::unshare(flags & CLONE_NEWNS) != 0 {
        libc::abort();
    }
    if child == 0 && flags & CLONE_NEWNET != 0 {
        remove_loopback_address();
    }
    child
}

/// gVisor's new networks come with 127.0.0.1, which `bwrap` insists on adding itself.
fn remove_loopback_address() {
    // Netlink's RTM_DELADDR, in little-endian: the header, the prefix and interface, and the address.
    const REQUEST: [[u8; 8]; 4] =
        [[32, 0, 0, 0, 21, 0, 1, 0], [0; 8], [2, 8, 0, 0, 1, 0, 0, 0], [8, 0, 2, 0, 127, 0, 0, 1]];
    let (netlink, raw, route) = (16, 3, 0);
    let socket = libc::socket(netlink, raw, route);
    // SAFETY: the request has that length, and the socket is ours. After a failure `bwrap` has its own.
    unsafe {
        libc::write(socket, REQUEST.as_ptr().cast(), size_of_val(&REQUEST));
        libc::close(socket);
    }
}

/// Opens `path` as if the directory `root` were `/`. The kernel follows no link and no `..`, so nothing that is
/// renamed meanwhile leads out.
fn open_in_root(root: c_int, path: &[u8], flags: c_int) -> c_int {
    let mut trail = Trail { directories: [root; MAX_DEPTH], depth: 0 };
    // What is left of the path begins at `start`, and ends at the NUL that ends the buffer.
    let (mut left, mut target, mut links) = ([0; 2 * PATH_BYTES], [0; PATH_BYTES], 0);
    let Some(mut start) = (left.len() - 1).checked_sub(path.len()) else { return fail(libc::ENAMETOOLONG) };
    left[start..][..path.len()].copy_from_slice(path);
    loop {
        let end = start + left[start..].iter().take_while(|byte| !matches!(byte, b'/' | 0)).count();
        let separator = core::mem::take(&mut left[end]);
        let is_last = separator == 0;
        let (directory, name) = match &left[start..=end] {
            b"..\0" => (trail.go_up_to(trail.depth.saturating_sub(1)), b".\0".as_slice()),
            b"\0" => (trail.directories[trail.depth], b".\0".as_slice()),
            name => (trail.directories[trail.depth], name),
        };
        // SAFETY: the name ends in a NUL, and the kernel writes no more than the target holds.
        let link = unsafe { libc::readlinkat(directory, name.as_ptr(), target.as_mut_ptr(), target.len()) };
        // SAFETY: the name ends in a NUL.
        let open = |flags| unsafe { libc::openat(directory, name.as_ptr(), flags | O_NOFOLLOW, 0) };
        if link > 0 && !(is_last && flags & O_NOFOLLOW != 0) {
            let target = &target[..link.cast_unsigned()];
            let Some(place) = end.checked_sub(target.len()).filter(|_| links < MAX_LINKS) else {
                return fail(libc::ELOOP);
            };
            left[place..end].copy_from_slice(target);
            (left[end], start, links) = (separator, place, links + 1);
            trail.go_up_to(if target.starts_with(b"/") { 0 } else { trail.depth });
        } else if is_last {
            return open(flags);
        } else if name == b".\0" || trail.enter(|| open(O_PATH)) {
            start = end + 1;
        } else {
            return -1;
        }
    }
}

/// The open directories from the root down. All but the root are ours to close.
struct Trail {
    directories: [c_int; MAX_DEPTH],
    depth: usize,
}

impl Trail {
    fn enter(&mut self, open: impl FnOnce() -> c_int) -> bool {
        let directory = if self.depth + 1 < MAX_DEPTH { open() } else { fail(libc::ENAMETOOLONG) };
        if directory >= 0 {
            self.depth += 1;
            self.directories[self.depth] = directory;
        }
        directory >= 0
    }

    fn go_up_to(&mut self, depth: usize) -> c_int {
        while self.depth > depth {
            // SAFETY: it was opened by `enter`, and is forgotten here.
            unsafe { libc::close(self.directories[self.depth]) };
            self.depth -= 1;
        }
        self.directories[depth]
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        self.go_up_to(0);
    }
}

fn fail(errno: c_int) -> c_int {
    // SAFETY: every thread has its own `errno`.
    unsafe { *libc::__errno_location() = errno };
    -1
}
