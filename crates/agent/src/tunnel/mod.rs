//! Carries bytes both ways between the server and a [terminal] or a [port] of the guest.
//!
//! A tunnel's descriptor is owned by the calls that use it, so it closes once the server has dropped
//! them, or has gone away.

mod line_eraser;
pub mod port;
pub mod terminal;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use forkyard_protocol::packet::{MAX_CONTENT_BYTES, Unpacker};
use rustix::net::Shutdown;
use rustix::process::Pid;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, Interest};

use self::line_eraser::LineEraser;

/// The open tunnels by id.
#[derive(Default)]
pub struct Tunnels(RefCell<HashMap<String, Weak<Endpoint>>>);

/// A socket, or a terminal's master.
struct Endpoint {
    descriptor: AsyncFd<OwnedFd>,
    /// The one that a terminal controls.
    session: Cell<Option<Pid>>,
    /// Only for a terminal whose kernel keeps an interrupted line.
    line_eraser: RefCell<Option<LineEraser>>,
}

impl Tunnels {
    /// `descriptor` must not block.
    fn open(&self, id: String, descriptor: OwnedFd) -> io::Result<Rc<Endpoint>> {
        #[expect(deprecated, reason = "it is unsound only for types that can swap or close their descriptor")]
        let descriptor = AsyncFd::new(descriptor)?;
        let endpoint =
            Rc::new(Endpoint { descriptor, session: Cell::default(), line_eraser: RefCell::default() });
        let mut open = self.0.borrow_mut();
        open.retain(|_, endpoint| endpoint.strong_count() > 0);
        open.insert(id, Rc::downgrade(&endpoint));
        Ok(endpoint)
    }

    fn find(&self, id: &str) -> Option<Rc<Endpoint>> {
        self.0.borrow().get(id)?.upgrade()
    }

    /// Passes `input` on to its end. What the guest no longer takes is dropped without complaint: a web
    /// server may answer and close before it has read an upload, and that answer must still get out.
    pub async fn feed(&self, id: &str, mut input: impl AsyncBufRead + Unpin) {
        if let Some(endpoint) = self.find(id) {
            let _ = endpoint.write_packets(&mut input).await;
            // A terminal has no such thing, and refuses.
            let _ = rustix::net::shutdown(&endpoint.descriptor, Shutdown::Write);
        }
        let _ = tokio::io::copy_buf(&mut input, &mut tokio::io::sink()).await;
    }
}

impl Endpoint {
    /// The next bytes, or none at the end. Cancelling it loses nothing.
    async fn read(&self) -> io::Result<Bytes> {
        // An endpoint that is never empty would keep the one thread to itself.
        tokio::task::yield_now().await;
        self.descriptor.async_io(Interest::READABLE, |_| self.read_now()).await
    }

    fn read_now(&self) -> io::Result<Bytes> {
        let mut buffer = [MaybeUninit::uninit(); MAX_CONTENT_BYTES];
        let (bytes, _) = rustix::io::read(&self.descriptor, &mut buffer)?;
        Ok(Bytes::copy_from_slice(bytes))
    }

    async fn write_packets(&self, input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<()> {
        let mut unpacker = Unpacker::default();
        loop {
            let packed = input.fill_buf().await?;
            if packed.is_empty() {
                return Ok(());
            }
            let (size, mut contents) = (packed.len(), unpacker.unpack(packed));
            input.consume(size);
            if let Some(line_eraser) = &mut *self.line_eraser.borrow_mut() {
                contents = line_eraser.translate(&self.descriptor, contents);
            }
            self.write_all(&contents).await?;
        }
    }

    async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let mut ready = self.descriptor.writable().await?;
            // A terminal that has been hung up is always reported ready, even when it is full.
            if ready.ready().is_write_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if let Ok(written) = ready.try_io(|endpoint| Ok(rustix::io::write(endpoint, bytes)?)) {
                bytes = &bytes[written?..];
            }
        }
        Ok(())
    }
}
