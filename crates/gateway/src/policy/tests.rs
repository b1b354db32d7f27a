//! Names and addresses come from small pools, so that policies and traffic often meet.

use std::net::Ipv4Addr;

use forkyard_model::{PolicyRequest, SecretRequest};
use http::{HeaderMap, Method};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use serde_json::{Value, from_value, json};

use super::*;
use crate::tests::seeded;

fn policy(request: &Value) -> Policy {
    from_value::<PolicyRequest>(request.clone()).unwrap().parse().unwrap()
}

fn rules(own: &Value, ceiling: Option<&Value>) -> Rules {
    Rules {
        sandbox: SandboxRules { policy: Arc::new(policy(own)), secrets: Vec::new() },
        project: Arc::new(ProjectRules { ceiling: ceiling.map(policy), secrets: BTreeMap::new() }),
        source: None,
    }
}

fn name(text: &str) -> HostName {
    HostName::parse(text).unwrap()
}

fn any_name() -> impl Strategy<Value = HostName> {
    "([ab]\\.){1,3}test".prop_map(|text| name(&text))
}

fn any_domains() -> impl Strategy<Value = Vec<String>> {
    vec("([ab*]\\.){1,2}test", 0..4)
}

fn any_subnets() -> impl Strategy<Value = Vec<String>> {
    vec("192\\.0\\.2\\.[0-7]/3[0-2]", 0..3)
}

fn any_policy() -> impl Strategy<Value = Value> {
    let custom = (any_domains(), option::weighted(0.1, Just("*".to_owned())), any_subnets(), any_subnets());
    let custom = custom.prop_map(|(mut domains, everything, allow, deny)| {
        domains.extend(everything);
        json!({"allow": domains, "subnets": {"allow": allow, "deny": deny}})
    });
    prop_oneof![1 => Just(json!({"mode": "allow-all"})), 1 => Just(json!({"mode": "deny-all"})), 8 => custom]
}

fn any_route() -> impl Strategy<Value = Destination> {
    (option::of(any_name()), 0..8_u8, 443..445_u16).prop_map(|(name, last, port)| Destination {
        name,
        ..Destination::to((Ipv4Addr::new(192, 0, 2, last), port))
    })
}

/// Whatever a guest can cause to leave along a route.
fn any_traffic() -> impl Strategy<Value = (Destination, FlowPurpose)> {
    (any_route(), any_name(), 0..6).prop_map(|(route, other, kind)| {
        let (own, along) = (route.name.clone().unwrap_or(other.clone()), route.clone());
        let purpose = match kind {
            0 => FlowPurpose::Datagrams(along),
            1 => FlowPurpose::Origin(along),
            2 => FlowPurpose::Tunnel(along, Greeting::Nameless),
            3 => FlowPurpose::Tunnel(along, Greeting::Postgres(own)),
            4 => FlowPurpose::Tunnel(along, Greeting::Tls(own)),
            _ => FlowPurpose::Tunnel(along, Greeting::Tls(other)),
        };
        (route, purpose)
    })
}

fn any_way_out() -> impl Strategy<Value = FlowPurpose> {
    prop_oneof![3 => any_traffic().prop_map(|traffic| traffic.1), 1 => option::of(any_name()).prop_map(FlowPurpose::Lookup)]
}

/// The documented meaning of a pattern, written another way.
fn model_matches(pattern: &[&str], name: &[&str], is_first: bool) -> bool {
    match (pattern, name) {
        ([], []) => true,
        (["*", rest @ ..], [_, ..]) if is_first => {
            (1..=name.len()).any(|taken| model_matches(rest, &name[taken..], false))
        }
        ([wanted, rest @ ..], [label, left @ ..]) => {
            ["*", label].contains(wanted) && model_matches(rest, left, false)
        }
        _ => false,
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_policy_that_allows_nothing_lets_nothing_out(deny in any_subnets(), purpose in any_way_out()) {
        for own in [json!({"mode": "deny-all"}), json!({}), json!({"allow": [], "subnets": {"deny": deny}})] {
            prop_assert!(rules(&own, None).judge(&purpose).is_err());
        }
        let open = rules(&json!({"mode": "allow-all"}), None);
        prop_assert!(open.judge(&purpose).is_ok());
    }

    #[test]
    fn with_a_ceiling_exactly_what_both_allow_gets_out(own in any_policy(), ceiling in any_policy(), purpose in any_way_out()) {
        let alone = |policy| rules(policy, None).judge(&purpose).is_ok();
        prop_assert_eq!(rules(&own, Some(&ceiling)).judge(&purpose).is_ok(), alone(&own) && alone(&ceiling));
    }

    #[test]
    fn a_denied_subnet_beats_everything(domains in any_domains(), allow in any_subnets(), (route, purpose) in any_traffic()) {
        let deny = [format!("::ffff:{}", route.address.unwrap())];
        let own = rules(&json!({"allow": domains, "subnets": {"allow": allow, "deny": deny}}), None);
        prop_assert!(own.judge(&purpose).is_err() && own.judge(&FlowPurpose::Forward(route)).is_err());
    }

    #[test]
    fn a_domain_opens_only_our_own_answer_for_the_name_that_was_given(domains in any_domains(), route in any_route(), given in any_name()) {
        let labels: Vec<_> = given.as_str().split('.').collect();
        let listed = domains.iter().any(|domain| model_matches(&domain.split('.').collect::<Vec<_>>(), &labels, true));
        let own = rules(&json!({"allow": domains}), None);
        let allows = |purpose| own.judge(&purpose).is_ok();
        prop_assert_eq!(allows(FlowPurpose::Lookup(Some(given.clone()))), listed);
        prop_assert_eq!(allows(FlowPurpose::Tunnel(route.clone(), Greeting::Tls(given.clone()))), listed && route.name == Some(given));
        prop_assert!(!allows(FlowPurpose::Tunnel(route.clone(), Greeting::Nameless)) && !allows(FlowPurpose::Datagrams(route)));
    }

    #[test]
    fn whatever_may_pass_is_first_heard_out(own in any_policy(), ceiling in any_policy(), (route, purpose) in any_traffic()) {
        let both = rules(&own, Some(&ceiling));
        prop_assert!(both.judge(&purpose).is_err() || both.judge(&FlowPurpose::Opening(route)).is_ok());
    }

    #[test]
    fn a_source_opens_one_host_and_port_within_the_ceiling(ceiling in any_policy(), route in any_route(), other in any_name()) {
        let mut cloning = rules(&json!({"mode": "deny-all"}), Some(&ceiling));
        cloning.source = Destination::of(&"https://A.test./repository".parse().unwrap());
        let is_source = route.name == Some(name("a.test")) && route.port == 443;
        let within = rules(&ceiling, None).judge(&FlowPurpose::Origin(route.clone())).is_ok();
        prop_assert_eq!(cloning.judge(&FlowPurpose::Tunnel(route.clone(), Greeting::Nameless)).is_ok(), is_source && within);
        prop_assert!(cloning.judge(&FlowPurpose::Datagrams(route)).is_err());
        prop_assert!(other == name("a.test") || cloning.judge(&FlowPurpose::Lookup(Some(other))).is_err());
    }

    #[test]
    fn no_way_of_escaping_a_path_gets_past_its_rule(escapes: [bool; 5], detour in "(|/|/x/\\.\\.|/x/%2e%2E|/\\.|/x%2f\\.\\.)") {
        let letters = "@dmin".bytes().zip(escapes);
        let path: String = letters.map(|(byte, escape)| if escape { format!("%{byte:02x}") } else { char::from(byte).into() }).collect();
        let rule = json!({"match": {"path": {"startsWith": "/%40dmin"}}, "response": {"statusCode": 403}});
        let treatment = rules(&json!({"allow": {"a.test": [rule]}}), None).treat(&head(&format!("{detour}/{path}")));
        prop_assert!(matches!(treatment, Ok(Treatment::Respond(_)) | Err(_)));
    }
}

fn head(target: &str) -> Head {
    Head {
        name: name("a.test"),
        method: Method::GET,
        uri: target.parse().unwrap(),
        headers: HeaderMap::new(),
    }
}

fn setting(header: &str, value: &str) -> Value {
    json!({"transform": [{"headers": {header: value}}]})
}

fn injected(rules: &Rules, target: &str) -> Vec<String> {
    let Ok(Treatment::Send { headers, .. }) = rules.treat(&head(target)) else { panic!("it is not sent") };
    headers.iter().map(|(name, value)| format!("{name}={}", value.to_str().unwrap())).collect()
}

#[test]
fn the_first_rule_that_matches_wins_and_exact_names_come_first() {
    let mut narrow = setting("key", "exact");
    narrow["match"] = json!({"method": ["PUT", "GET"], "queryString": [{"key": {"exact": "q"}, "value": {"regex": "^a b"}}]});
    let own = json!({"allow": {"*": [setting("key", "any")], "*.test": [setting("key", "wild")], "a.test": [narrow]}});
    let own = rules(&own, None);
    assert_eq!(injected(&own, "/?q=no&q=a+b"), ["key=exact"]);
    assert_eq!(injected(&own, "/?q=no&r=a+b"), ["key=wild"]);
}

#[test]
fn a_secret_goes_only_to_its_hosts_and_only_if_the_sandbox_uses_it() {
    let with_secret = |own: Value, used: &str| {
        let secret: SecretRequest =
            from_value(json!({"hosts": ["a.test"], "headers": {"key": "s"}})).unwrap();
        let mut rules = rules(&own, None);
        rules.project = Arc::new(ProjectRules {
            ceiling: None,
            secrets: [("s".to_owned(), secret.parse().unwrap())].into(),
        });
        rules.sandbox.secrets = vec![used.to_owned()];
        rules
    };
    let open = with_secret(json!({"mode": "allow-all"}), "s");
    assert_eq!(injected(&open, "/"), ["key=s"]);
    assert!(!open.intercepts(&name("b.a.test"), None));
    assert!(!with_secret(json!({"mode": "allow-all"}), "other").intercepts(&name("a.test"), None));
    let fronted = with_secret(json!({"allow": {"a.test": [setting("host", "b.test")]}}), "s");
    assert_eq!(injected(&fronted, "/"), ["host=b.test"]);

    let masked = |used| with_secret(json!({"allow": {"a.test": [setting("key", "own")]}}), used);
    let request = FlowPurpose::Request(Arc::new(head("/")), masked("s").treat(&head("/")).unwrap());
    assert!(masked("other").judge(&request).is_err());
}

#[test]
fn a_request_under_way_survives_a_new_value_but_not_a_withdrawal() {
    let with = |list: Value| rules(&json!({"allow": {"a.test": list}}), None);
    let request = FlowPurpose::Request(
        Arc::new(head("/")),
        with(json!([setting("key", "old")])).treat(&head("/")).unwrap(),
    );
    assert!(with(json!([setting("key", "new")])).judge(&request).is_ok());
    assert!(with(json!([])).judge(&request).is_err());
}
