//! Installing a seccomp filter.

use std::io;

use crate::result::check;

/// One classic BPF instruction, laid out as the kernel's `sock_filter`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub code: u16,
    pub skip_if_true: u8,
    pub skip_if_false: u8,
    pub operand: u32,
}

/// Filters the calling thread and all that it starts, for good.
///
/// This needs `CAP_SYS_ADMIN` in the caller's user namespace, or `no_new_privs`.
pub fn install(filter: &[Instruction]) -> io::Result<()> {
    let len = u16::try_from(filter.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: the kernel only reads `len` instructions, which have the layout that it expects.
    check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program) })?;
    Ok(())
}
