//! Jobs on guest-written data. Each runs alone in a sandbox whose root is that data, so no path or link
//! in it can lead anywhere else.

mod browse;
mod diff;
mod frames;
mod layer;
mod pack;
mod tree;

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use forkyard_protocol::agent::Layer;
use forkyard_protocol::inspect::SEND_STREAM_DESCRIPTOR;

use crate::message;

const INPUT_BUFFER_BYTES: usize = 256 * 1024;

pub fn unpack() -> io::Result<()> {
    let root = Path::new("/");
    let mut input = BufReader::with_capacity(INPUT_BUFFER_BYTES, io::stdin());
    let outcome = message::read_line_blocking(&mut input)
        .and_then(|Layer { max_bytes }| layer::apply(root, &mut input, max_bytes));
    message::print(&outcome)?;
    // Closing a socket with bytes unread would reset it, and the refusal might be lost.
    io::copy(&mut input, &mut io::sink()).map(drop)
}

pub fn browse() -> io::Result<()> {
    frames::respond(browse::answer)
}

pub fn compare(same_image: bool) -> io::Result<()> {
    let stream = File::from(forkyard_linux::spawn::inherit(SEND_STREAM_DESCRIPTOR)?);
    let stream = BufReader::with_capacity(INPUT_BUFFER_BYTES, stream);
    frames::respond(|question, output| diff::compare(Path::new("/"), same_image, stream, &question, output))
}
