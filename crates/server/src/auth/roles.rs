//! The least role that each route needs.
//!
//! It fails closed. A read key opens only what is listed here one by one, and a route in a new part of
//! the API is the operator's until it is listed.

use axum::http::Method;
use forkyard_wire::Role;

/// `path` is what the router matched: without `/api`, and not percent-decoded.
pub fn needed(method: &Method, path: &str) -> Role {
    let method = if method == Method::HEAD { "GET" } else { method.as_str() };
    match path.split('/').skip(1).collect::<Vec<_>>().as_slice() {
        ["forkyard", "v1", rest @ ..] => ours(method, rest),
        [version, rest @ ..] => vercels(method, version, rest),
        [] => Role::Operator,
    }
}

fn ours(method: &str, path: &[&str]) -> Role {
    match (method, path) {
        ("GET", ["teams" | "projects" | "project" | "images" | "templates" | "secrets" | "diff"])
        | ("GET", ["templates", _] | ["pulls" | "registry-logins"])
        | ("GET", ["sandboxes", _, "files" | "file" | "archive" | "explanation"])
        | ("GET", ["sandboxes", _, "explanation", "bundle"])
        | ("GET", ["snapshots", _, "files" | "file" | "archive" | "export"])
        | ("GET", ["sessions", _, "ports" | "connections" | "processes" | "usage"])
        | ("GET", ["sessions", _, "commands", _] | ["sessions", _, "commands", _, "logs" | "output"])
        | ("GET", ["events"] | ["events", "stream"])
        // Each of its tools checks the role.
        | (_, ["mcp"]) => Role::Read,
        (_, ["sandboxes" | "sessions" | "snapshots" | "templates", ..]) => Role::Run,
        (_, ["pulls"] | ["pulled-images", _]) => Role::Run,
        (_, ["registry-logins", _]) => Role::Admin,
        (_, ["project" | "network-ceiling" | "keys"] | ["projects" | "secrets" | "keys", _]) => Role::Admin,
        (_, ["audit" | "webhooks", ..]) => Role::Admin,
        (_, ["projects"]) => Role::Owner,
        _ => Role::Operator,
    }
}

fn vercels(method: &str, version: &str, path: &[&str]) -> Role {
    match (method, version, path) {
        ("GET", _, ["user"] | ["teams" | "projects", _])
        | ("GET", _, ["sandboxes" | "drives"] | ["sandboxes" | "drives", _])
        | ("GET", _, ["sandboxes", "snapshots" | "drives", _]) => Role::Read,
        (_, "v1", ["sandboxes", _, rest @ ..]) | (_, _, ["sandboxes", "sessions", _, rest @ ..]) => {
            in_session(method, rest)
        }
        (_, _, ["sandboxes" | "drives", ..]) => Role::Run,
        _ => Role::Operator,
    }
}

fn in_session(method: &str, path: &[&str]) -> Role {
    match (method, path) {
        ("GET", [] | ["cmd"] | ["cmd", _] | ["cmd", _, "logs"]) | ("POST", ["fs", "read"]) => Role::Read,
        _ => Role::Run,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_that_nobody_listed_is_closed_to_a_read_key() {
        for (path, role) in [
            ("/v2/sandboxes/sessions/sbx_a/new", Role::Run),
            ("/v1/sandboxes/sbx_a/new", Role::Run),
            ("/forkyard/v1/sandboxes/a/new", Role::Run),
            ("/forkyard/v1/new", Role::Operator),
            ("/v2/new", Role::Operator),
        ] {
            assert_eq!(needed(&Method::GET, path), role, "{path}");
        }
    }

    #[test]
    fn a_name_cannot_pass_for_a_route() {
        assert_eq!(needed(&Method::POST, "/v2/sandboxes/drives/read"), Role::Run);
        assert_eq!(needed(&Method::PUT, "/forkyard/v1/images/mcp"), Role::Operator);
        assert_eq!(needed(&Method::PUT, "/forkyard/v1/secrets/mcp"), Role::Admin);
    }
}
