//! `forkyard nodes`.

use forkyard_wire::{Node, NodeList};
use reqwest::Method;

use crate::client::Client;
use crate::reporter::Reporter;
use crate::table::table;

#[tokio::main(flavor = "current_thread")]
pub async fn list(reporter: Reporter) -> anyhow::Result<()> {
    let client = Client::from_environment()?;
    let reply: NodeList = client.send(client.extension(Method::GET, &["nodes"])).await?;
    let row = |node: &Node| {
        let state = format!("{:?}", node.state).to_lowercase();
        let (running, load) = (node.running_sandboxes.to_string(), format!("{}%", node.load_percent));
        [node.id.to_string(), node.name.clone(), node.address.clone(), state, running, load]
    };
    reporter.result(
        &reply,
        table(["ID", "NAME", "ADDRESS", "STATE", "RUNNING", "LOAD"], reply.nodes.iter().map(row)),
    )
}
