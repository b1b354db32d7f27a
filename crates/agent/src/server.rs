//! Serves the server's calls over HTTP/2, on one thread, and routes each to its module.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use forkyard_linux::spawn::inherit;
use forkyard_protocol::agent::{
    AgentCall, Dial, Hello, LISTENER_DESCRIPTOR, Refusal, RefusalKind, Terminal, VERSION,
};
use futures_util::stream::{self, LocalBoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http2;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::{JoinHandle, spawn_local};
use tokio_util::io::StreamReader;

use crate::boot::{self, BootedGuest};
use crate::command::CommandTable;
use crate::files::{self, FileJob};
use crate::line::{self, Line};
use crate::process::Processes;
use crate::refusal::{Result, cannot, invalid};
use crate::tunnel::{Tunnels, port, terminal};
use crate::{census, message};

/// What one stream may have in flight in each direction.
const STREAM_WINDOW_BYTES: u32 = 256 * 1024;
/// HTTP/2's largest window, so that streams that have stalled never use up the others' share.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX.unsigned_abs();
const FRAME_BYTES: u32 = 128 * 1024;
/// How long to wait for descriptors or memory to come free after a failure to accept.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

type AnswerBody = StreamBody<LocalBoxStream<'static, io::Result<Frame<Bytes>>>>;

struct CallHandler {
    guest: RefCell<Option<Rc<BootedGuest>>>,
    processes: Rc<Processes>,
    commands: Rc<CommandTable>,
    tunnels: Tunnels,
}

pub fn inherit_listener() -> io::Result<UnixListener> {
    let listener = std::os::unix::net::UnixListener::from(inherit(LISTENER_DESCRIPTOR)?);
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

/// Serves the connections that come to a socket.
pub async fn serve_socket(listener: UnixListener, processes: Rc<Processes>) -> io::Result<()> {
    let agent = CallHandler::new(processes);
    let mut current: Option<JoinHandle<()>> = None;
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        if let Some(previous) = current.replace(agent.serve(stream)) {
            previous.abort();
        }
    }
}

/// Serves the connections that come over the line from a monitor.
pub async fn serve_line(line: OwnedFd, processes: Rc<Processes>) -> io::Result<()> {
    let mut line = Line::of_agent(line)?;
    let agent = CallHandler::new(processes);
    line.wait().await?;
    loop {
        line.answer().await?;
        let (near, far) = tokio::io::duplex(line::FRAME_BYTES);
        let current = agent.serve(far);
        line.carry(near).await?;
        current.abort();
    }
}

/// Gives one answer to every call, for a monitor that has no agent.
pub async fn refuse_all(stream: UnixStream, refusal: Refusal) {
    serve(stream, async move |_| Err(refusal.clone())).await;
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    answer: impl AsyncFn(Request<Incoming>) -> Result<AnswerBody> + 'static,
) {
    let answer = Rc::new(answer);
    let service = hyper::service::service_fn(move |request| {
        let answer = Rc::clone(&answer);
        async move { Ok::<_, Infallible>(respond(answer(request).await)) }
    });
    // The peer is our own server, so hyper's defences against floods of streams would only cut it off.
    let connection = http2::Builder::new(LocalExecutor)
        .max_concurrent_streams(None)
        .max_pending_accept_reset_streams(usize::MAX)
        .max_local_error_reset_streams(None)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .max_send_buf_size(STREAM_WINDOW_BYTES as usize)
        .max_frame_size(FRAME_BYTES)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service);
    // However the connection ends, commands carry on and the server dials again.
    let _ = connection.await;
}

fn respond(answer: Result<AnswerBody>) -> Response<AnswerBody> {
    let (status, body) = match answer {
        Ok(body) => (StatusCode::OK, body),
        Err(refusal) => (StatusCode::BAD_REQUEST, json(refusal)),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
}

impl CallHandler {
    fn new(processes: Rc<Processes>) -> Rc<Self> {
        Rc::new(Self {
            guest: RefCell::default(),
            processes,
            commands: Rc::default(),
            tunnels: Tunnels::default(),
        })
    }

    fn serve(self: &Rc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + 'static) -> JoinHandle<()> {
        let agent = Rc::clone(self);
        spawn_local(serve(stream, async move |request| agent.answer(request).await))
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<AnswerBody> {
        let path = request.uri().path();
        let call =
            AgentCall::parse(path).ok_or_else(|| invalid(format_args!("this agent has no call {path}")))?;
        let mut input = StreamReader::new(request.into_body().into_data_stream().map_err(io::Error::other));
        let Self { processes, commands, tunnels, .. } = self;
        Ok(match call {
            AgentCall::Hello => json(Hello { version: VERSION }),
            AgentCall::Boot => {
                let guest = Rc::new(boot::boot(message::read_all(input).await?)?);
                spawn_local(Rc::clone(&guest).tidy());
                if self.guest.replace(Some(guest)).is_some() {
                    (processes.engine.after_second_boot)();
                }
                json(())
            }
            AgentCall::Spawn(id) => {
                let request = self.guest()?.request(message::read_all(input).await?);
                json(commands.spawn(id, request, processes).await?)
            }
            AgentCall::Follow(id) => bytes(commands.follow(id, input).await?),
            AgentCall::Mute(id) => json(commands.find(&id).map(|command| command.mute())?),
            AgentCall::Signal(id) => {
                let signal = message::read_all(input).await?;
                json(commands.find(&id)?.signal(signal)?)
            }
            AgentCall::Stdin(id) => {
                let request = message::read_line(&mut input).await?;
                json(commands.find(&id)?.feed(request, input).await?)
            }
            AgentCall::Extract => {
                let job = FileJob::Extract(message::read_line(&mut input).await?);
                json(files::call(processes, &*self.guest()?, job, input).await.map(drop)?)
            }
            AgentCall::ReadFile => {
                let job = FileJob::Read(message::read_all(input).await?);
                bytes(files::call(processes, &*self.guest()?, job, tokio::io::empty()).await?.output())
            }
            AgentCall::MakeDirectory => {
                let job = FileJob::MakeDirectory(message::read_all(input).await?);
                json(files::call(processes, &*self.guest()?, job, tokio::io::empty()).await.map(drop)?)
            }
            AgentCall::Terminal(id) => {
                let Terminal { spawn, size } = message::read_all(input).await?;
                bytes(
                    terminal::start(tunnels, id, self.guest()?.request(spawn).program, size, processes)
                        .await?,
                )
            }
            AgentCall::Resize(id) => json(terminal::resize(tunnels, &id, message::read_all(input).await?)?),
            AgentCall::Dial(id) => {
                let Dial { port } = message::read_all(input).await?;
                bytes(port::dial(tunnels, id, port).await?)
            }
            AgentCall::Feed(id) => {
                tunnels.feed(&id, input).await;
                json(())
            }
            AgentCall::Listeners => json(port::listeners()?),
            AgentCall::Processes => json(census::take(&*self.guest()?)),
            AgentCall::NestedNetworks => json(census::has_nested_networks()),
            AgentCall::Flush => json(
                flush_in_thread(processes.engine.flush)
                    .await
                    .map_err(|error| cannot(RefusalKind::Internal, "flush", error))?,
            ),
        })
    }

    fn guest(&self) -> Result<Rc<BootedGuest>> {
        self.guest.borrow().clone().ok_or_else(|| invalid("the sandbox has not been booted"))
    }
}

/// On a thread of its own, since a filesystem that the guest serves can take for ever.
async fn flush_in_thread(flush: fn()) -> io::Result<()> {
    let (finish, finished) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        flush();
        finish.send(())
    })?;
    finished.await.map_err(io::Error::other)
}

fn json(answer: impl Serialize) -> AnswerBody {
    bytes(stream::iter([Ok(message::line(&answer).into())]))
}

fn bytes(chunks: impl Stream<Item = io::Result<Bytes>> + 'static) -> AnswerBody {
    StreamBody::new(chunks.map_ok(Frame::data).boxed_local())
}

#[derive(Clone, Copy)]
struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, future: F) {
        spawn_local(future);
    }
}
