use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn intents() -> impl Strategy<Value = StopIntent> {
    use StopReason::{Exited, Memory, Requested, Snapshot, Timeout};
    let keep = (select(&[CreationMethod::Manual, CreationMethod::Automatic]), any::<u64>())
        .prop_map(|(method, lifetime)| KeepDisk { method, lifetime });
    (select(&[Requested, Snapshot, Timeout, Exited, Memory]), any::<u64>(), prop::option::of(keep))
        .prop_map(|(reason, requested_at, keep)| StopIntent { reason, requested_at, keep })
}

fn ends() -> impl Strategy<Value = SessionEnd> {
    any::<([u64; 4], bool)>().prop_map(|([at, cpu_ms, ingress, egress], is_kept)| SessionEnd {
        at,
        cpu_ms,
        transfer: NetworkTransfer { ingress, egress },
        snapshot: is_kept.then(|| "snap_1".parse().unwrap()),
    })
}

fn states() -> impl Strategy<Value = SessionState> {
    prop_oneof![
        Just(SessionState::Starting),
        Just(SessionState::Running),
        any::<u64>().prop_map(|since| SessionState::Paused { since }),
        intents().prop_map(SessionState::Stopping),
        (prop::option::of(intents()), ends()).prop_map(|(intent, end)| SessionState::Stopped { intent, end }),
    ]
}

fn events() -> impl Strategy<Value = SessionEvent> {
    prop_oneof![
        any::<u64>().prop_map(|at| SessionEvent::Started { at }),
        any::<u64>().prop_map(|at| SessionEvent::Paused { at }),
        any::<u64>().prop_map(|at| SessionEvent::Woken { at }),
        intents().prop_map(SessionEvent::StopRequested),
        ends().prop_map(SessionEvent::Halted),
        ends().prop_map(SessionEvent::Deleted),
        any::<u64>().prop_map(|at| SessionEvent::Lost { at }),
    ]
}

fn stage(state: &SessionState) -> usize {
    match state {
        SessionState::Starting => 0,
        SessionState::Running | SessionState::Paused { .. } => 1,
        SessionState::Stopping(_) => 2,
        SessionState::Stopped { .. } => 3,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2048, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn only_the_edges_of_the_diagram_are_taken(state in states(), event in events()) {
        let wants_disk = state.intent().is_some_and(|intent| intent.keep.is_some());
        // The stage that follows each of the four.
        let edges = match &event {
            SessionEvent::Started { .. } => [Some(1), None, None, None],
            SessionEvent::Paused { .. } | SessionEvent::Woken { .. } => [None, Some(1), None, None],
            SessionEvent::StopRequested(_) => [None, Some(2), Some(2), None],
            SessionEvent::Halted(end) if end.snapshot.is_some() && !wants_disk => [None; 4],
            SessionEvent::Halted(_) => [None, None, Some(3), None],
            SessionEvent::Deleted(end) if end.snapshot.is_some() => [None; 4],
            SessionEvent::Deleted(_) | SessionEvent::Lost { .. } => [None, Some(3), Some(3), None],
        };
        prop_assert_eq!(transition(&state, event).ok().as_ref().map(stage), edges[stage(&state)]);
    }

    #[test]
    fn the_first_intent_stands_unless_the_node_is_lost(intent in intents(), event in events()) {
        let is_loss = matches!(event, SessionEvent::Lost { .. });
        let lost = StopIntent { reason: StopReason::Exited, requested_at: event.time(), keep: None };
        if let Ok(next) = transition(&SessionState::Stopping(intent), event) {
            prop_assert_eq!(next.intent(), Some(if is_loss { lost } else { intent }));
        }
    }

    #[test]
    fn a_session_only_moves_on_and_ends_once(events in prop::collection::vec(events(), 0..40)) {
        let mut state = SessionState::Starting;
        for event in events {
            let at = event.time();
            let Ok(next) = transition(&state, event) else { continue };
            prop_assert!(state.end().is_none() && stage(&next) >= stage(&state));
            if let Some(end) = next.end() {
                prop_assert_eq!(end.at, at);
                prop_assert!(end.snapshot.is_none() || next.intent().is_some_and(|intent| intent.keep.is_some()));
            }
            state = next;
        }
    }

    #[test]
    fn every_state_on_record_reads_back(state in states().prop_filter("it is stored", |it| stage(it) > 0)) {
        prop_assert_eq!(&serde_json::from_value::<SessionState>(json!(state)).unwrap(), &state);
    }
}

#[test]
fn states_keep_their_stored_form() {
    assert_eq!(json!(SessionState::Running), json!({ "stop": null, "stopped": null }));
    let keep = Some(KeepDisk { method: CreationMethod::Automatic, lifetime: 3 });
    let intent = Some(StopIntent { reason: StopReason::Timeout, requested_at: 1, keep });
    assert_eq!(
        json!(SessionState::Stopped { intent, end: SessionEnd { at: 2, ..SessionEnd::default() } }),
        json!({
            "stop": { "reason": "timeout", "requested_at": 1, "keep": { "method": "automatic", "lifetime": 3 } },
            "stopped": { "at": 2, "cpu_ms": 0, "transfer": { "ingress": 0, "egress": 0 }, "snapshot": null },
        })
    );
}
