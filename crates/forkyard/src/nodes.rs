//! `forkyard nodes`.

use forkyard_wire::{Node, NodeList};
use reqwest::Method;

use crate::client::Client;
use crate::report::Report;
use crate::state::table::table;

#[tokio::main(flavor = "current_thread")]
pub async fn list(report: Report) -> anyhow::Result<()> {
    let client = Client::from_environment()?;
    let reply: NodeList = client.send(client.request(Method::GET, &["forkyard", "v1", "nodes"])).await?;
    let row = |node: &Node| {
        let state = format!("{:?}", node.state).to_lowercase();
        let (running, load) = (node.running_sandboxes.to_string(), format!("{}%", node.load_percent));
        [node.id.to_string(), node.name.clone(), node.address.clone(), state, running, load]
    };
    report.result(
        &reply,
        table(["ID", "NAME", "ADDRESS", "STATE", "RUNNING", "LOAD"], reply.nodes.iter().map(row)),
    )
}
