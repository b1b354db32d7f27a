//! The parsers that a guest can reach, for fuzzing. Each also checks what must hold of its result.

use std::sync::{Arc, LazyLock};

use forkyard_model::PolicyRequest;
use forkyard_model::policy::HostName;
use hickory_proto::op::Message;
use http::{HeaderName, HeaderValue, Request};
use serde_json::json;

use crate::opening::{FirstBytes, Sniffed};
use crate::packet::Packet;
use crate::policy::{Head, Rules, SandboxRules, Treatment};
use crate::{dns, intercept};

pub fn packet(data: &[u8]) {
    let Some((ends, packet)) = crate::packet::parse(data) else { return };
    assert_eq!(crate::packet::source(data), Some(*ends.guest.ip()));
    let answer = match packet {
        Packet::Syn(syn) => ends.reset(&syn),
        Packet::Datagram(_) => ends.port_unreachable(*ends.guest.ip()),
    };
    assert_eq!(answer.and_then(|answer| crate::packet::source(&answer)), Some(*ends.remote.ip()));
}

pub fn dns(data: &[u8]) {
    let Ok(query) = Message::from_vec(data) else { return };
    let Ok(question) = dns::question_of(&query) else { return };
    if let Some(name) = dns::host_name(question) {
        // What is judged is what is looked up, label for label.
        let labels = question.name.iter().map(<[u8]>::to_ascii_lowercase);
        assert!(labels.eq(name.as_str().split('.').map(str::as_bytes)));
    }
}

/// The first byte says how the rest is cut.
pub fn opening(data: &[u8]) {
    let Some((size, data)) = data.split_first() else { return };
    let mut opening = FirstBytes::default();
    let mut answers = data.chunks(usize::from(*size) + 1).map(|piece| opening.sniff(piece));
    answers.find(|heard| !matches!(heard, Sniffed::TooLittle | Sniffed::PerhapsPostgres));
    assert!(data.starts_with(&opening.bytes));
}

/// The lines are a method, a target, and headers.
pub fn request(data: &[u8]) {
    let mut lines = data.split(|byte| *byte == b'\n');
    let (Some(method), Some(target)) = (lines.next(), lines.next()) else { return };
    let Ok(request) = Request::builder().method(method).uri(target).body(()) else { return };
    let (mut request, ()) = request.into_parts();
    request.headers.extend(lines.take(100).filter_map(|line| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(&value[1..]).ok()?))
    }));
    let name = HostName::parse("a.test").expect("it is a name");
    if intercept::check(&mut request, &name).is_err() {
        return;
    }
    let (method, uri, headers) = (request.method.clone(), request.uri.clone(), request.headers.clone());
    let aimed = match RULES.treat(&Head { name: name.clone(), method, uri, headers }) {
        Ok(Treatment::Send { headers, .. }) => intercept::to_origin(&mut request, headers).map(|()| "a.test"),
        Ok(Treatment::Forward(url)) => {
            intercept::to_forwarder(&mut request, &url, &name, 443, "t").map(|()| "b.test")
        }
        Ok(Treatment::Respond(_)) | Err(_) => return,
    };
    assert!(aimed.ok().is_none_or(|host| request.uri.host() == Some(host)));
}

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let request = json!({"allow": {"a.test": [
        {"match": {"path": {"regex": "^/a/.*z$"}}, "response": {"statusCode": 403}},
        {"match": {"queryString": [{"key": {"exact": "f"}}]}, "forwardURL": "https://b.test/in"},
        {"match": {"headers": [{"key": {"startsWith": "x"}}]}, "transform": [{"headers": {"key": "k"}}]},
    ]}});
    let request: PolicyRequest = serde_json::from_value(request).expect("it is a policy");
    let sandbox =
        SandboxRules { policy: Arc::new(request.parse().expect("it is valid")), secrets: Vec::new() };
    Rules { sandbox, project: Arc::default(), source: None }
});
