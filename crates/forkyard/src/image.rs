//! `forkyard image`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::Subcommand;
use forkyard_wire::{Image, ImageList, ImageReply, check_image_name};
use include_dir::{Dir, include_dir};
use reqwest::{Body, Method};
use tokio_util::io::ReaderStream;

use crate::client::Client;
use crate::recipe::Recipes;
use crate::report::{Report, progress};

static RECIPES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../images");

const CHUNK_BYTES: usize = 1024 * 1024;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Build an image from the recipe that this program carries, and import it (as root)
    Build {
        #[arg(value_parser = ["default"])]
        name: String,
    },
    /// Import an OCI archive under a name
    Import { name: String, file: PathBuf },
    /// List the images
    #[command(visible_alias = "ls")]
    List,
}

impl Command {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, report: Report) -> anyhow::Result<()> {
        let client = Client::from_environment()?;
        // Asked first in every case, so that a wrong address or key shows before any long work.
        let list: ImageList = client.send(client.request(Method::GET, &["forkyard", "v1", "images"])).await?;
        let reply = match self {
            Self::List => return report.result(&list, table(&list.images)),
            Self::Import { name, file } => import(&client, &name, &file).await?,
            Self::Build { name } => {
                let recipes = Recipes::write_out(&RECIPES)?;
                let archive = recipes.directory().join("image.tar");
                recipes.build(&[archive.as_ref()])?;
                import(&client, &name, &archive).await?
            }
        };
        report.result(&reply, format_args!("Imported {} ({}).", reply.image.name, reply.image.digest))
    }
}

async fn import(client: &Client, name: &str, path: &Path) -> anyhow::Result<ImageReply> {
    check_image_name("name", name)?;
    let file =
        tokio::fs::File::open(path).await.with_context(|| format!("could not open {}", path.display()))?;
    let metadata = file.metadata().await?;
    ensure!(!metadata.is_dir(), "{} is a directory; give an OCI archive", path.display());
    let progress = progress("Importing {wide_bar} {binary_bytes}/{binary_total_bytes}");
    progress.set_length(metadata.len());
    let body = Body::wrap_stream(ReaderStream::with_capacity(progress.wrap_async_read(file), CHUNK_BYTES));
    let reply =
        client.send(client.request(Method::PUT, &["forkyard", "v1", "images", name]).body(body)).await;
    progress.finish_and_clear();
    reply
}

fn table(images: &[Image]) -> String {
    if images.is_empty() {
        return "There are no images yet. Run `forkyard image build default`.".to_owned();
    }
    let width = images.iter().map(|image| image.name.len()).fold("NAME".len(), usize::max);
    let row = |name: &str, size: &str, digest: &str| format!("{name:width$}  {size:>10}  {digest}");
    let rows =
        images.iter().map(|image| row(&image.name, &ByteSize(image.size_bytes).to_string(), &image.digest));
    [row("NAME", "SIZE", "DIGEST")].into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}
