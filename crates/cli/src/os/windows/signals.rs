//! The console's events that would end this process, as the signals that are most like them.

use std::io;
use std::task::{Context, Poll};

use tokio::signal::windows::{CtrlBreak, CtrlC, CtrlClose, ctrl_break, ctrl_c, ctrl_close};

pub struct SignalStreams {
    /// Windows ends the process a few seconds after this.
    hangup: CtrlClose,
    interrupt: CtrlC,
    quit: CtrlBreak,
}

impl SignalStreams {
    pub fn catch() -> io::Result<Self> {
        Ok(Self { hangup: ctrl_close()?, interrupt: ctrl_c()?, quit: ctrl_break()? })
    }

    /// Gives the API's number for a signal that has arrived.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<u8> {
        if self.hangup.poll_recv(context).is_ready() {
            Poll::Ready(1)
        } else if self.interrupt.poll_recv(context).is_ready() {
            Poll::Ready(2)
        } else {
            self.quit.poll_recv(context).map(|_| 3)
        }
    }
}
