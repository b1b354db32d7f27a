//! Jobs on guest-written data. Each runs alone in a sandbox whose root is that data, so no path or link
//! in it can lead anywhere else.

mod browse;
mod delta;
mod diff;
mod frames;
mod layer;
mod pack;
mod tree;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Stdin, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use forkyard_protocol::agent::{Layer, RefusalKind};
use forkyard_protocol::inspect::{CompareQuery, Layering, ReportEnd, SEND_STREAM_DESCRIPTOR};

use forkyard_protocol::memory::IMAGE_FILE;

use self::diff::BothSides;
use crate::archive::gunzip;
use crate::message;
use crate::refusal::{Result, cannot};

const INPUT_BUFFER_BYTES: usize = 256 * 1024;

pub fn unpack() -> io::Result<()> {
    consume(|input| {
        let Layer { max_bytes } = message::read_line_blocking(input)?;
        layer::apply(Path::new("/"), input, max_bytes)
    })
}

pub fn replay() -> io::Result<()> {
    consume(|input| delta::replay(Path::new("/"), gunzip(input)))
}

pub fn send_memory() -> io::Result<()> {
    frames::respond(|(), output| {
        let sent = File::open(Path::new("/").join(IMAGE_FILE))
            .and_then(|file| io::copy(&mut BufReader::with_capacity(INPUT_BUFFER_BYTES, file), output));
        sent.map(|_| ReportEnd::default())
            .map_err(|cause| cannot(RefusalKind::File, "read the saved memory", cause))
    })
}

pub fn receive_memory() -> io::Result<()> {
    consume(|input| {
        let received =
            File::create_new(Path::new("/").join(IMAGE_FILE)).and_then(|mut file| io::copy(input, &mut file));
        received.map(drop).map_err(|cause| cannot(RefusalKind::File, "write the saved memory", cause))
    })
}

fn consume(work: impl FnOnce(&mut BufReader<Stdin>) -> Result<()>) -> io::Result<()> {
    let mut input = BufReader::with_capacity(INPUT_BUFFER_BYTES, io::stdin());
    message::print(&work(&mut input))?;
    // Closing a socket with bytes unread would reset it, and the refusal might be lost.
    io::copy(&mut input, &mut io::sink()).map(drop)
}

pub fn browse() -> io::Result<()> {
    frames::respond(browse::answer)
}

pub fn compare(layering: Layering) -> io::Result<()> {
    let stream = File::from(forkyard_linux::spawn::inherit(SEND_STREAM_DESCRIPTOR)?);
    let stream = BufReader::with_capacity(INPUT_BUFFER_BYTES, stream);
    frames::respond(|question, output| {
        let pair = BothSides::open(Path::new("/"), layering, stream)?;
        match question {
            CompareQuery::Report { beneath, patches } => diff::report(&pair, &beneath, patches, output),
            CompareQuery::Layer { max_bytes } => {
                pack_layer(&pair, max_bytes, output).map(|()| ReportEnd::default())
            }
        }
    })
}

fn pack_layer(pair: &BothSides, max_bytes: u64, output: impl Write) -> Result<()> {
    let mut steps = BufWriter::with_capacity(INPUT_BUFFER_BYTES, GzEncoder::new(output, Compression::fast()));
    delta::pack(pair, max_bytes, &mut steps)?;
    let finished = steps.into_inner().map_err(io::Error::from).and_then(GzEncoder::finish);
    finished.map(drop).map_err(|cause| cannot(RefusalKind::File, "finish the layer", cause))
}
