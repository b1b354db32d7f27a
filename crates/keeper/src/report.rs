//! How a forked process tells its parent whether its set-up worked.

use std::io::ErrorKind;
use std::os::fd::AsFd;

use forkyard_protocol::datagram;

use crate::error::{ErrorContext, Result, other};

pub fn send<T>(socket: impl AsFd, result: &Result<T>) {
    // If the parent has gone, there is nobody to tell.
    let _ = datagram::send(socket, &result.as_ref().map(drop), &[]);
}

/// Waits for the next report. A child that ends without one has failed.
pub fn receive(socket: impl AsFd, child: &str) -> Result<()> {
    next(socket, child)?.unwrap_or_else(|| Err(other(format_args!("{child} died while it was starting"))))
}

/// Waits for the next report, or for the child to close its end.
pub fn next(socket: impl AsFd, child: &str) -> Result<Option<Result<()>>> {
    let step = format_args!("hear from {child}");
    let received = match datagram::receive(&socket) {
        // The child left something unread. That is said once, and its report is still there.
        Err(error) if error.kind() == ErrorKind::ConnectionReset => datagram::receive(&socket),
        received => received,
    };
    received.step(step)?.map(|datagram| datagram.decode()).transpose().step(step)
}
