//! Which objects a request concerns: those in its path, and those that its reply names.
//!
//! Only these few places are ever looked at, which is what keeps values and contents out of the log.

use forkyard_control::Trail;
use serde_json::Value;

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

pub fn note_parameter(trail: &Trail, route: &str, parameter: &str, value: &str) {
    let kind = match route.split_once("/{name}").filter(|_| parameter == "name") {
        Some((before, _)) => match before.rsplit('/').next().unwrap_or_default() {
            "sandboxes" => "sandbox",
            "image-aliases" | "pulled-images" => "image",
            plural => plural.trim_end_matches('s'),
        },
        None => parameter.trim_end_matches("Id"),
    };
    trail.concerning(kind, value);
}

/// A diff names its two sides in the query.
pub fn note_side(trail: &Trail, side: &str) {
    if let Some((kind @ ("sandbox" | "snapshot"), name)) = side.split_once(':') {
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
