//! `forkyard ports`.

use std::collections::BTreeSet;

use clap::Args;
use forkyard_wire::{
    PortList, PortReply, PortWaitRequest, PreviewLink, PreviewLinkRequest, Route, SandboxReply,
    SandboxStatus, check_name,
};
use reqwest::Method;
use serde_json::json;

use crate::client::Client;
use crate::parse::milliseconds;
use crate::reporter::Reporter;
use crate::table::table;

#[derive(Debug, Args)]
pub struct PortsArgs {
    sandbox: String,
    /// Wait until this port is listening, then print its preview's address if it has one
    #[arg(long, value_name = "PORT", conflicts_with = "link")]
    wait: Option<u16>,
    /// How long to wait, up to 4m [default: 30s]
    #[arg(long, value_name = "DURATION", requires = "wait", value_parser = milliseconds)]
    timeout: Option<u64>,
    /// Print a link that opens this private port's preview
    #[arg(long, value_name = "PORT")]
    link: Option<u16>,
    /// How long the link works, up to 30d [default: 1h]
    #[arg(long, value_name = "DURATION", requires = "link", value_parser = milliseconds)]
    lifetime: Option<u64>,
}

impl PortsArgs {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, reporter: Reporter) -> anyhow::Result<()> {
        let (client, name) = (Client::from_environment()?, self.sandbox.trim());
        check_name("SANDBOX", name)?;
        if let Some(port) = self.link {
            let request = client.extension(Method::POST, &["sandboxes", name, "preview-links"]);
            let link: PreviewLink =
                client.send(request.json(&PreviewLinkRequest { port, lifetime: self.lifetime })).await?;
            return reporter.result(&link, &link.url);
        }

        let SandboxReply { sandbox, session, routes, .. } =
            client.send(client.request(Method::GET, &["v2", "sandboxes", name])).await?;
        let path = ["forkyard", "v1", "sessions", session.id.as_ref(), "ports"];
        if let Some(port) = self.wait {
            let request = client.request(Method::POST, &[&path[..], &[&port.to_string(), "wait"]].concat());
            let reply: PortReply =
                client.send(request.json(&PortWaitRequest { timeout: self.timeout })).await?;
            let route = routes.iter().find(|route| route.port == port);
            let text = route.map_or_else(|| format!("Port {port} is listening."), |route| route.url.clone());
            return reporter.result(&json!({ "port": reply.port, "route": route }), text);
        }

        let listening = match sandbox.status {
            SandboxStatus::Running => client.send(client.request(Method::GET, &path)).await?,
            _ => PortList { ports: Vec::new() },
        };
        reporter.result(&json!({ "ports": listening.ports, "routes": routes }), overview(&listening, &routes))
    }
}

/// One row for each port that is listening or declared.
fn overview(listening: &PortList, routes: &[Route]) -> String {
    let ports: BTreeSet<_> = listening
        .ports
        .iter()
        .map(|socket| socket.port)
        .chain(routes.iter().map(|route| route.port))
        .collect();
    let row = |port: u16| {
        let sockets = listening.ports.iter().filter(|socket| socket.port == port);
        let addresses: Vec<_> = sockets.map(|socket| socket.address.to_string()).collect();
        let route = routes.iter().find(|route| route.port == port);
        let access = route.map(|route| if route.private == Some(true) { "private" } else { "public" });
        [
            port.to_string(),
            if addresses.is_empty() { "-".to_owned() } else { addresses.join(",") },
            access.unwrap_or("-").to_owned(),
            route.map_or("-", |route| &route.url).to_owned(),
        ]
    };
    table(["PORT", "LISTENING", "PREVIEW", "URL"], ports.into_iter().map(row))
}
