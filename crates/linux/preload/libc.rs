//! What the library uses of glibc and of Linux.

use core::ffi::{c_char, c_int, c_long, c_ulong};

pub const PATH_BYTES: usize = 4096;
pub const AT_SECURE: c_ulong = 23;
pub const SYS_CLOSE_RANGE: c_long = 436;
pub const SYS_OPENAT2: c_long = 437;
pub const SYS_CLONE: c_long = if cfg!(target_arch = "x86_64") { 56 } else { 220 };
pub const SYS_STATX: c_long = if cfg!(target_arch = "x86_64") { 332 } else { 291 };
pub const O_NOFOLLOW: c_int = if cfg!(target_arch = "x86_64") { 0o400_000 } else { 0o100_000 };
pub const O_PATH: c_int = 0o10_000_000;
pub const ENAMETOOLONG: c_int = 36;
pub const ELOOP: c_int = 40;

unsafe extern "C" {
    pub safe static program_invocation_short_name: *const c_char;

    pub safe fn __errno_location() -> *mut c_int;
    pub safe fn abort() -> !;
    pub safe fn getauxval(key: c_ulong) -> c_ulong;
    pub safe fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    pub safe fn unshare(flags: c_int) -> c_int;
    pub fn close(file: c_int) -> c_int;
    pub fn execve(
        path: *const c_char,
        arguments: *const *const c_char,
        environment: *const *const c_char,
    ) -> c_int;
    pub fn mprotect(address: usize, length: usize, rights: c_int) -> c_int;
    pub fn openat(directory: c_int, path: *const u8, flags: c_int, ...) -> c_int;
    pub fn readlinkat(directory: c_int, path: *const u8, target: *mut u8, size: usize) -> isize;
    pub fn syscall(number: c_long, ...) -> c_long;
    pub fn write(file: c_int, bytes: *const u8, length: usize) -> isize;
}
