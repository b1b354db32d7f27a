//! The C library's way of reporting errors.

use std::io;

/// Turns a return value of -1 into the error in `errno`.
pub(crate) fn check<T: PartialEq + From<i8>>(value: T) -> io::Result<T> {
    if value == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(value) }
}
