//! A download that the server makes for a sandbox. It is recorded, metered and cut as the sandbox's own flows are.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use forkyard_model::Protocol;
use futures_util::{Stream, stream};
use reqwest::Response;
use url::Url;

use crate::fetch::{FetchError, Fetcher, MAX_REDIRECTS, client_for, redirection};
use crate::guest::{AttachedGuest, Flow};
use crate::policy::FlowPurpose;

pub async fn get(
    guest: Arc<AttachedGuest>,
    mut url: Url,
) -> Result<impl Stream<Item = io::Result<Bytes>>, FetchError> {
    for _ in 0..=MAX_REDIRECTS {
        let (flow, response) = request(&guest, &url).await?;
        match redirection(&url, &response) {
            Some(next) => url = next,
            None if response.status().is_success() => return Ok(body(flow, response)),
            None => return Err(FetchError::Status(response.status())),
        }
    }
    Err(FetchError::Redirects)
}

async fn request(guest: &Arc<AttachedGuest>, url: &Url) -> Result<(Flow, Response), FetchError> {
    let project = Arc::clone(&guest.rules().map_err(|_| cut())?.project);
    let fetcher = Fetcher { shared: Arc::clone(&guest.shared), project, needs_tls: false };
    let (client, route) = client_for(&fetcher, url).await?;
    let record = guest.new_record().for_route(Protocol::Tcp, &route);
    let flow = guest.admit(FlowPurpose::Download(route), record).ok_or_else(cut)?;
    let response = flow.run(client.get(url.clone()).send()).await.ok_or_else(cut)??;
    Ok((flow, response))
}

/// A task of its own holds the flow, so that a change of the rules does not wait for the stream's reader.
fn body(flow: Flow, mut response: Response) -> impl Stream<Item = io::Result<Bytes>> {
    let (sender, receiver) = tokio::sync::mpsc::channel(1);
    tokio::spawn(async move {
        let pass_on = async {
            while let Some(chunk) = response.chunk().await? {
                flow.record.received.pass(chunk.len()).await;
                if sender.send(Ok(chunk)).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        let outcome = flow.run(pass_on).await.unwrap_or_else(|| Err(cut()));
        drop((response, flow));
        if let Err(error) = outcome {
            let _ = sender.send(Err(io::Error::other(error))).await;
        }
    });
    stream::unfold(receiver, async |mut receiver| Some((receiver.recv().await?, receiver)))
}

fn cut() -> FetchError {
    FetchError::Transport("the project's network ceiling or its limits no longer allow it".to_owned())
}
