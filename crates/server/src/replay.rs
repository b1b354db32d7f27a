//! A request's body that can be read again from its start, if no more than a JSON body's worth has been read.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use axum::body::Body;
use bytes::Bytes;
use forkyard_wire::MAX_JSON_BYTES;
use http_body::Frame;

use crate::lock;

#[derive(Clone)]
pub struct Replay(Arc<Mutex<Recording>>);

struct Recording {
    rest: Body,
    /// All that has been read, while `is_whole`. It is a copy, since each small piece would keep a whole buffer alive.
    read: Vec<u8>,
    is_whole: bool,
    /// Only the latest reader gets anything.
    readers: u32,
}

struct ReplayReader {
    recording: Arc<Mutex<Recording>>,
    number: u32,
    offset: usize,
    is_last: bool,
}

impl Replay {
    pub fn new(rest: Body) -> Self {
        Self(Arc::new(Mutex::new(Recording { rest, read: Vec::new(), is_whole: true, readers: 0 })))
    }

    pub fn is_whole(&self) -> bool {
        lock(&self.0).is_whole
    }

    /// Reading it fails if the start has been forgotten.
    pub fn body(&self) -> Body {
        self.reader(false)
    }

    /// As [`Self::body`], but once it has been read from there will be no further reader.
    pub fn last_body(&self) -> Body {
        self.reader(true)
    }

    fn reader(&self, is_last: bool) -> Body {
        let mut recording = lock(&self.0);
        recording.readers += 1;
        let number = if recording.is_whole { recording.readers } else { 0 };
        Body::new(ReplayReader { recording: Arc::clone(&self.0), number, offset: 0, is_last })
    }

    /// There will be no further reader.
    pub fn forget(&self) {
        lock(&self.0).is_whole = false;
    }
}

impl http_body::Body for ReplayReader {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { recording, number, offset, is_last } = self.get_mut();
        let mut recording = lock(recording);
        if *number != recording.readers {
            return Poll::Ready(Some(Err(axum::Error::new("the body has gone to another node"))));
        }
        recording.is_whole &= !*is_last;
        if *offset < recording.read.len() {
            let missed = Bytes::copy_from_slice(&recording.read[*offset..]);
            *offset = recording.read.len();
            return Poll::Ready(Some(Ok(Frame::data(missed))));
        }
        let frame = ready!(Pin::new(&mut recording.rest).poll_frame(context));
        let chunk = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
        let chunk = chunk.map_or(&[][..], Bytes::as_ref);
        recording.is_whole &=
            recording.read.len() + chunk.len() <= MAX_JSON_BYTES && !matches!(frame, Some(Err(_)));
        if recording.is_whole {
            recording.read.extend_from_slice(chunk);
        } else {
            recording.read = Vec::new();
        }
        *offset = recording.read.len();
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        let recording = lock(&self.recording);
        self.number == recording.readers
            && self.offset == recording.read.len()
            && recording.rest.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use http_body_util::BodyExt;

    use super::*;

    fn replay(chunks: Vec<Bytes>) -> Replay {
        Replay::new(Body::from_stream(stream::iter(chunks.into_iter().map(Ok::<_, axum::Error>))))
    }

    #[tokio::test]
    async fn a_second_reader_gets_it_all_wherever_the_first_had_come_to() {
        for read in 0..=3 {
            let replay = replay(["a", "b", "c"].map(Bytes::from).into());
            let mut first = replay.body();
            for _ in 0..read {
                first.frame().await.unwrap().unwrap();
            }
            let second = replay.body();
            assert!(first.frame().await.unwrap().is_err());
            replay.forget();
            assert_eq!(second.collect().await.unwrap().to_bytes(), "abc");
        }
    }

    #[tokio::test]
    async fn nothing_is_kept_of_a_body_that_is_on_its_way_to_another_node() {
        let replay = replay(["a", "b", "c"].map(Bytes::from).into());
        replay.body().frame().await.unwrap().unwrap();
        drop(replay.last_body());
        assert_eq!(replay.last_body().collect().await.unwrap().to_bytes(), "abc");
        assert!(lock(&replay.0).read.is_empty());
    }

    #[tokio::test]
    async fn a_body_that_has_been_read_past_the_limit_is_never_sent_without_its_start() {
        let replay = replay(vec![vec![0; MAX_JSON_BYTES].into(), "a".into()]);
        assert_eq!(replay.body().collect().await.unwrap().to_bytes().len(), MAX_JSON_BYTES + 1);
        assert!(!replay.is_whole());
        assert!(replay.body().collect().await.is_err());
    }
}
