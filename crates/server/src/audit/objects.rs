//! Which objects a request concerns: those in its path, and those that its reply names.
//!
//! Only these few places are ever looked at, which is what keeps values and contents out of the log.

use forkyard_tenancy::Trail;
use serde_json::Value;

use crate::spec::RouteSpec;

/// The kind of object, and where a reply has its name or id.
const IN_REPLIES: [(&str, &str); 13] = [
    ("sandbox", "/sandbox/name"),
    // What the first version calls a sandbox is a session.
    ("session", "/sandbox/id"),
    ("session", "/session/id"),
    ("command", "/command/id"),
    ("snapshot", "/snapshot/id"),
    ("snapshot", "/session/sourceSnapshotId"),
    ("snapshot", "/template/snapshotId"),
    ("drive", "/drive/name"),
    ("image", "/image/name"),
    ("key", "/key/id"),
    ("team", "/team/id"),
    ("project", "/project/id"),
    ("webhook", "/webhook/id"),
];

pub fn kind_of_parameter<'a>(spec: &RouteSpec, parameter: &'a str) -> &'a str {
    spec.name_kind.filter(|_| parameter == "name").unwrap_or_else(|| parameter.trim_end_matches("Id"))
}

/// Takes `sandbox:NAME` or `snapshot:ID`.
pub fn note_subject(trail: &Trail, subject: &str) {
    if let Some((kind @ ("sandbox" | "snapshot"), name)) = subject.split_once(':') {
        trail.concerning(kind, name);
    }
}

pub fn note_reply(trail: &Trail, reply: &Value) {
    for (kind, place) in IN_REPLIES {
        if let Some(name) = reply.pointer(place).and_then(Value::as_str) {
            trail.concerning(kind, name);
        }
    }
    let items = |list: &str| reply[list].as_array().into_iter().flatten();
    items("forks").for_each(|fork| note_reply(trail, fork));
    items("projects")
        .filter_map(|project| project["id"].as_str())
        .for_each(|id| trail.concerning("project", id));
}
