//! What each route does, in the audit log's words.
//!
//! It fails closed. Only the reads that are listed here go unrecorded, and a route that nobody has named
//! is recorded under its method and path.

/// `route` is as the OpenAPI document writes it. Gives nothing for a read of records alone.
pub fn action(method: &str, route: &str, resumes: bool) -> Option<String> {
    let method = if method == "HEAD" { "GET" } else { method };
    let path: Vec<_> = route.split('/').skip(1).collect();
    let path = match path.as_slice() {
        ["forkyard", "v1", rest @ ..] => rest.to_vec(),
        // What the first version calls a sandbox is a session.
        ["v1", "sandboxes", "{sessionId}", rest @ ..] => [&["sessions", "{sessionId}"], rest].concat(),
        [_, "sandboxes", "sessions" | "snapshots" | "drives", ..] => path[2..].to_vec(),
        other => other.iter().skip(1).copied().collect(),
    };
    let named = match (method, path.as_slice()) {
        ("GET", ["sandboxes", _]) if resumes => Some("sandbox.resume"),
        ("GET", path) if shows_only_records(path) => return None,
        // A call of a tool names its own action.
        ("POST", ["mcp"]) => return None,
        (_, ["sessions", _, rest @ ..]) => in_session(method, rest),
        ("GET", path) => reading(path),
        (_, path) => changing(method, path),
    };
    Some(named.map_or_else(|| format!("{method} {route}"), str::to_owned))
}

fn shows_only_records(path: &[&str]) -> bool {
    matches!(
        path,
        ["sandboxes" | "sessions" | "snapshots" | "drives" | "templates" | "teams" | "projects"]
            | ["sandboxes" | "sessions" | "snapshots" | "drives" | "templates" | "teams" | "projects", _]
            | ["user" | "project" | "keys" | "secrets" | "network-ceiling" | "pool" | "audit" | "nodes"]
            | ["images" | "pulls" | "registry-logins"]
            | ["pool", "volumes"]
            | ["sessions", _, "cmd" | "ports" | "connections" | "processes" | "usage"]
            | ["sessions", _, "cmd" | "commands", _]
            | ["events" | "webhooks"]
            | ["events", "stream"]
            | ["webhooks", _, "deliveries"]
    )
}

fn in_session(method: &str, path: &[&str]) -> Option<&'static str> {
    Some(match (method, path) {
        ("POST", ["cmd"]) => "command.run",
        ("POST", [.., "kill"]) => "command.kill",
        ("POST", ["cmd", _, "stdin"]) => "command.write",
        ("GET", ["cmd" | "commands", _, "logs" | "output"]) => "command.read",
        ("POST", ["fs", "read"]) => "file.read",
        ("POST", ["fs", "write"]) => "file.write",
        ("POST", ["fs", "mkdir"]) => "file.mkdir",
        ("POST", ["interactive"]) => "terminal.request",
        ("GET", ["terminal"]) => "terminal.open",
        ("POST", ["stop"]) => "session.stop",
        ("POST", ["extend-timeout"]) => "session.extend",
        ("POST", ["network-policy"]) => "session.set_policy",
        ("POST", ["snapshot"]) => "snapshot.create",
        ("POST", ["ports", _, "wait"]) => "port.wait",
        _ => return None,
    })
}

fn reading(path: &[&str]) -> Option<&'static str> {
    Some(match path {
        ["sandboxes" | "snapshots", _, "files"] => "file.list",
        ["sandboxes" | "snapshots", _, "file"] => "file.read",
        ["sandboxes" | "snapshots", _, "archive"] => "file.archive",
        ["diff"] => "file.diff",
        ["sandboxes", _, "explanation", ..] => "sandbox.explain",
        ["snapshots", _, "export"] => "snapshot.export",
        ["audit", "export"] => "audit.export",
        _ => return None,
    })
}

fn changing(method: &str, path: &[&str]) -> Option<&'static str> {
    Some(match (method, path) {
        ("POST", ["sandboxes"]) => "sandbox.create",
        ("PATCH", ["sandboxes", _]) => "sandbox.update",
        ("DELETE", ["sandboxes", _]) => "sandbox.delete",
        ("POST", ["sandboxes", _, "fork" | "forks"]) => "sandbox.fork",
        ("POST", ["sandboxes", _, "rollback"]) => "sandbox.rollback",
        ("PUT", ["sandboxes", _, "hold"]) => "sandbox.hold",
        ("DELETE", ["sandboxes", _, "hold"]) => "sandbox.release",
        ("POST", ["sandboxes", _, "preview-links"]) => "port.link",
        ("POST", ["sandboxes", _, "checkpoints"]) => "snapshot.create",
        ("DELETE", ["snapshots", _]) => "snapshot.delete",
        ("PUT", ["snapshots", _, "hold"]) => "snapshot.hold",
        ("DELETE", ["snapshots", _, "hold"]) => "snapshot.release",
        ("PUT", ["templates", _]) => "template.set",
        ("DELETE", ["templates", _]) => "template.delete",
        ("POST", ["drives", _]) => "drive.create",
        ("POST", ["drives", _, "fork"]) => "drive.fork",
        ("DELETE", ["drives", _]) => "drive.delete",
        ("PUT", ["images", _]) => "image.import",
        ("POST", ["pulls"]) => "image.pull",
        ("PUT", ["image-aliases", _]) => "image.alias",
        ("DELETE", ["images" | "pulled-images", _]) => "image.delete",
        ("PUT", ["registry-logins", _]) => "registry.login",
        ("DELETE", ["registry-logins", _]) => "registry.logout",
        ("PUT", ["secrets", _]) => "secret.set",
        ("DELETE", ["secrets", _]) => "secret.delete",
        ("PUT", ["network-ceiling"]) => "ceiling.set",
        ("DELETE", ["network-ceiling"]) => "ceiling.delete",
        ("POST", ["webhooks"]) => "webhook.create",
        ("DELETE", ["webhooks", _]) => "webhook.delete",
        ("POST", ["keys"]) => "key.create",
        ("DELETE", ["keys", _]) => "key.revoke",
        ("POST", ["projects"]) => "project.create",
        ("PATCH", ["project"] | ["projects", _]) => "project.update",
        ("POST", ["teams"]) => "team.create",
        ("POST", ["pool", "shrink"]) => "pool.shrink",
        ("DELETE", ["pool", "volumes", _]) => "pool.delete_volume",
        _ => return None,
    })
}

/// The action of an MCP tool: that of the route which does the same.
pub fn of_tool(tool: &str) -> String {
    let action = match tool {
        "create_sandbox" => "sandbox.create",
        "delete_sandbox" => "sandbox.delete",
        "fork" => "sandbox.fork",
        "explain" => "sandbox.explain",
        "stop_sandbox" => "session.stop",
        "run" => "command.run",
        "wait_command" => "command.read",
        "kill_command" => "command.kill",
        "read_file" => "file.read",
        "write_file" => "file.write",
        "list_files" => "file.list",
        "diff" => "file.diff",
        other => return format!("mcp.{other}"),
    };
    action.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_that_nobody_named_is_recorded_all_the_same() {
        for route in
            ["/forkyard/v1/new", "/v2/sandboxes/sessions/{sessionId}/new", "/v2/sandboxes/{name}/new"]
        {
            assert_eq!(action("GET", route, false), Some(format!("GET {route}")));
        }
    }
}
