use serde_json::{Value, json};

use super::*;
use crate::ApiError;

fn parse(request: Value) -> Result<Policy, ApiError> {
    serde_json::from_value::<PolicyRequest>(request).unwrap().parse()
}

fn read_back(request: Value) -> Value {
    serde_json::to_value(parse(request).unwrap().summary()).unwrap()
}

fn with_rule(rule: Value) -> Value {
    json!({"allow": {"a.test": [rule]}})
}

#[test]
fn both_forms_read_back_alike_and_without_values() {
    let (condition, headers) = (json!({"path": {"exact": "/hunter2"}}), json!({"X-Key": "hunter2"}));
    let current = json!({
        "allow": {"A.test": [{"match": condition, "transform": [{"headers": headers}]}]},
        "subnets": {"deny": ["::ffff:192.0.2.0/120"]},
    });
    let legacy = json!({
        "mode": "custom",
        "injectionRules": [{"domain": "a.test.", "headers": headers, "match": condition}],
        "deniedCIDRs": ["192.0.2.0/24"],
    });
    let expected = json!({
        "mode": "custom",
        "allowedDomains": ["a.test"],
        "deniedCIDRs": ["192.0.2.0/24"],
        "injectionRules": [{"domain": "a.test", "headerNames": ["X-Key"], "matchDimensions": ["path"]}],
    });
    assert!(!format!("{:?}", parse(current.clone())).contains("hunter2"));
    assert_eq!([read_back(current), read_back(legacy)], [expected.clone(), expected]);
}

#[test]
fn a_request_means_the_same_after_it_has_been_stored() {
    let rule = json!({"match": {"headers": [{"key": {"regex": "^x-"}}]}, "response": {"statusCode": 204}});
    for request in [json!({"mode": "deny-all"}), json!({"allow": ["a.test"]}), with_rule(rule)] {
        let stored = serde_json::to_value(serde_json::from_value::<PolicyRequest>(request.clone()).unwrap());
        assert_eq!(read_back(stored.unwrap()), read_back(request));
    }
}

#[test]
fn a_refusal_names_the_fault_and_no_value() {
    let transform = |headers| with_rule(json!({"transform": [{"headers": headers}]}));
    let path = |regex| with_rule(json!({"match": {"path": {"regex": regex}}, "transform": []}));
    for (request, named) in [
        (json!({"mode": "allow-all", "deniedCIDRs": []}), "`networkPolicy.deniedCIDRs`"),
        (json!({"mode": "custom", "allow": []}), "`networkPolicy.allow`"),
        (json!({"allow": ["api*.test"]}), "api*.test"),
        (json!({"subnets": {"deny": ["192.0.2.0/33"]}}), "192.0.2.0/33"),
        (transform(json!({"X-Key": "hunter2\nX-Other: 1"})), "X-Key"),
        (transform(json!({"X-Key": "hunter2", "x-key": "hunter2"})), "twice"),
        (transform(json!({"Content-Length": "1"})), "Content-Length"),
        (path("(open"), "unclosed group"),
        (path("a.{40}b"), "too complex"),
        (with_rule(json!({})), "a.test[0]"),
        (with_rule(json!({"match": {"method": ["delete"]}, "transform": []})), "capitals"),
        (with_rule(json!({"forwardURL": "https://b.test/?hunter2"})), "query"),
        (with_rule(json!({"response": {"statusCode": 204, "body": "", "contentType": "a/b"}})), "no body"),
        (json!({"allow": (0..1001).map(|n| format!("h{n}.test")).collect::<Vec<_>>()}), "1000 domains"),
    ] {
        let message = parse(request).unwrap_err().message;
        assert!(message.contains(named) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn everyday_regexes_fit() {
    for regex in
        [r"^/repos/[\w.-]+/[\w.-]+/(issues|pulls)/\d+$", "[0-9a-f]{64}", r"(?i)\bbearer\b", "^.{1,200}$"]
    {
        parse(with_rule(json!({"match": {"path": {"regex": regex}}, "transform": []}))).unwrap();
    }
}
