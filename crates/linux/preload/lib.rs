//! A library that glibc loads into every program under gVisor, to make up for what that kernel lacks.
//!
//! Nothing here is trusted: it has only its program's rights. It links to nothing, and uses the few functions that
//! every glibc since 2.16 has.

#![no_std]

mod bwrap;
mod libc;
mod setuid;

use core::ffi::{c_char, c_int, c_long, c_uint};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *mut *const c_char, *const *const c_char) = start;

/// # Safety
///
/// Only for the loader to call, before the program's own code.
unsafe extern "C" fn start(_: c_int, arguments: *mut *const c_char, environment: *const *const c_char) {
    if libc::getauxval(libc::AT_SECURE) != 0 {
        return;
    }
    // SAFETY: the loader passes the arrays that the kernel laid on the stack, and there is no other thread yet.
    unsafe {
        setuid::hand_over(arguments, environment);
        bwrap::intercept();
    }
}

/// Before 2025 gVisor refused the usual way to say "all", and programs such as `su` then close 65,536 descriptors
/// one by one.
#[unsafe(no_mangle)]
extern "C" fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_long {
    let [first, last] = [first, last.min(c_int::MAX.cast_unsigned())].map(c_long::from);
    // SAFETY: the call takes no pointer, and closes what its caller asked to have closed.
    unsafe { libc::syscall(libc::SYS_CLOSE_RANGE, first, last, c_long::from(flags)) }
}

/// AddressSanitizer would otherwise refuse to run behind any other library.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    libc::abort()
}
