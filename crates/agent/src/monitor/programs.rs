//! Running an engine's programs, and reaping them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{self, PipeReader, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};

use forkyard_protocol::agent::INVOCATION_VARIABLE;
use rustix::process::WaitOptions;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::signal::unix::Signal;
use tokio::sync::oneshot;

/// How much of the programs' messages is kept, to say why they failed.
const MESSAGE_BYTES: usize = 1024;

pub struct Programs {
    messages: PipeWriter,
    /// By process id, with whoever waits for its end. Nobody does for those that the guest needs.
    running: RefCell<HashMap<u32, Option<oneshot::Sender<ExitStatus>>>>,
}

impl Programs {
    /// Also gives the pipe that the lasting programs write their messages to.
    pub fn new() -> io::Result<(Self, PipeReader)> {
        let (reader, messages) = io::pipe()?;
        Ok((Self { messages, running: RefCell::default() }, reader))
    }

    /// Starts a program that the guest needs for as long as it runs.
    pub fn start(&self, command: &mut Command) -> io::Result<()> {
        self.start_with_input(command, Stdio::null())
    }

    pub fn start_with_input(&self, command: &mut Command, input: Stdio) -> io::Result<()> {
        let pid = spawn(command.stdin(input), self.messages.try_clone()?)?;
        self.running.borrow_mut().insert(pid, None);
        Ok(())
    }

    /// Runs a program to its end. Its failure has the beginning of what it wrote.
    pub async fn run(&self, mut command: Command) -> io::Result<()> {
        let ((reader, writer), (sender, ended)) = (io::pipe()?, oneshot::channel());
        let pid = spawn(command.stdin(Stdio::null()), writer)?;
        self.running.borrow_mut().insert(pid, Some(sender));
        drop(command);
        let (mut output, mut head) = (Receiver::from_owned_fd(reader.into())?, Vec::new());
        (&mut output).take(MESSAGE_BYTES as u64).read_to_end(&mut head).await?;
        tokio::io::copy(&mut output, &mut tokio::io::sink()).await?;
        match ended.await.map_err(io::Error::other)? {
            status if status.success() => Ok(()),
            status if head.is_empty() => Err(io::Error::other(format!("the engine ended with {status}"))),
            _ => Err(io::Error::other(String::from_utf8_lossy(&head).lines().next().unwrap_or_default())),
        }
    }

    /// Ends when a program that the guest needs has.
    pub async fn reap(&self, mut exits: Signal) -> io::Result<Infallible> {
        loop {
            exits.recv().await;
            while let Some((pid, status)) = rustix::process::wait(WaitOptions::NOHANG)? {
                let status = ExitStatus::from_raw(status.as_raw());
                match self.running.borrow_mut().remove(&pid.as_raw_pid().cast_unsigned()) {
                    Some(Some(waiter)) => drop(waiter.send(status)),
                    Some(None) => return Err(io::Error::other(format!("its program ended with {status}"))),
                    None => {}
                }
            }
        }
    }
}

/// The program inherits each descriptor that is not close-on-exec, and no variable but its own.
fn spawn(command: &mut Command, messages: PipeWriter) -> io::Result<u32> {
    let child =
        command.stdout(messages.try_clone()?).stderr(messages).env_remove(INVOCATION_VARIABLE).spawn();
    let name = command.get_program().display();
    Ok(child.map_err(|error| io::Error::other(format!("cannot run {name}: {error}")))?.id())
}

pub async fn keep_tail(messages: PipeReader, kept: &mut Vec<u8>) -> io::Result<Infallible> {
    let mut messages = Receiver::from_owned_fd(messages.into())?;
    loop {
        // `Programs` holds the other end, so this never meets an end of file.
        messages.read_buf(kept).await?;
        kept.drain(..kept.len().saturating_sub(MESSAGE_BYTES));
    }
}
