//! Pulling with the caller's own login, and showing how far it has come.

use std::convert::Infallible;
use std::time::Duration;

use bytesize::ByteSize;
use forkyard_wire::{Code, ImageReply, Pull, PullList, PullRequest, Reference};
use indicatif::ProgressBar;
use reqwest::Method;

use super::docker_config::find_login;
use crate::client::{Client, code_of};
use crate::reporter::progress;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub async fn pull(client: &Client, text: &str) -> anyhow::Result<ImageReply> {
    let reference = Reference::parse("reference", text.trim())?;
    let body = PullRequest { reference: reference.to_string(), login: find_login(reference.registry())? };
    let pulling = client.send(client.extension(Method::POST, &["pulls"]).json(&body));
    watching(client, &reference, &progress("{wide_msg}"), pulling).await
}

/// Runs a create whose `image` the server may have to pull. It is repeated for as long as that takes, and
/// once with the caller's own login if the project's does not get the image.
pub async fn create_from<T>(
    client: &Client,
    image: Option<&str>,
    create: impl AsyncFn() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let spinner = progress("Starting a sandbox. {wide_msg}");
    // What is no reference can still be one of the operator's names.
    let image = image.filter(|image| Reference::names_a_registry(image));
    let Some(reference) = image.and_then(|image| Reference::parse("image", image).ok()) else {
        return create().await;
    };
    loop {
        let outcome = watching(client, &reference, &spinner, create()).await;
        match outcome.as_ref().err().and_then(code_of) {
            Some(Code::ImageNotReady) => {}
            Some(Code::ImagePullFailed | Code::RateLimited)
                if find_login(reference.registry())?.is_some() =>
            {
                spinner.finish_and_clear();
                pull(client, &reference.to_string()).await?;
                return create().await;
            }
            _ => return outcome,
        }
    }
}

async fn watching<T>(
    client: &Client,
    reference: &Reference,
    spinner: &ProgressBar,
    work: impl Future<Output = T>,
) -> T {
    tokio::select! {
        outcome = work => outcome,
        never = show_progress(client, reference.to_string(), spinner) => match never {},
    }
}

async fn show_progress(client: &Client, reference: String, spinner: &ProgressBar) -> Infallible {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        // The request that is being watched reports whatever has gone wrong.
        if !spinner.is_hidden()
            && let Ok(PullList { pulls }) = client.send(client.extension(Method::GET, &["pulls"])).await
        {
            spinner.set_message(
                pulls.iter().find(|pull| pull.reference == reference).map(describe).unwrap_or_default(),
            );
        }
    }
}

fn describe(&Pull { ref reference, size_bytes, downloaded_bytes }: &Pull) -> String {
    match size_bytes {
        0 => format!("Looking for {reference}"),
        _ if downloaded_bytes == size_bytes => format!("Unpacking {reference}"),
        _ => format!("Pulled {} of {} of {reference}", ByteSize(downloaded_bytes), ByteSize(size_bytes)),
    }
}
