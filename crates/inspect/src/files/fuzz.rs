//! The reading of a tool sandbox's answer, for the targets in `fuzz/`.

use std::sync::LazyLock;

use forkyard_protocol::steers_display;
use forkyard_runtime::{ToolFrame, ToolOutput, read_frame};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;

use super::report;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().expect("a runtime without drivers always starts"));

/// Reads `data` as a listing and as a comparison. No name that passes may lead upwards or steer a terminal.
pub fn tool_answer(data: &[u8]) {
    let (listing, diff) = RUNTIME.block_on(async {
        (report::listing(output(data).await, String::new()).await, report::diff(output(data).await).await)
    });
    let names = listing.into_iter().flat_map(|listing| listing.entries).map(|entry| entry.name);
    let paths = diff.into_iter().flat_map(|diff| diff.changes).map(|change| change.path);
    for text in names.chain(paths) {
        assert!(!text.contains(steers_display) && text.split('/').all(|name| name != ".."), "{text:?}");
    }
}

async fn output(mut data: &[u8]) -> ToolOutput {
    let (sender, receiver) = mpsc::channel(data.len() + 1);
    loop {
        let frame = read_frame(&mut data).await;
        let more = matches!(frame, Ok(ToolFrame::Data(_)));
        if sender.try_send(frame).is_err() || !more {
            return ToolOutput(receiver);
        }
    }
}
