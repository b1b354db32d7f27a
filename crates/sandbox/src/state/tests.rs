use forkyard_model::{DAY, Engine, KeepLastSnapshots, NetworkTransfer, SessionEnd, SessionId};
use serde_json::json;

use super::*;

/// A stopped sandbox, and a session that is booting for it with a timeout of a minute.
fn booting() -> (SandboxRecord, SessionRecord) {
    let machine = json!({ "image": "img_1", "cwd": "/" });
    let sandbox = json!({
        "id": "box_1", "project": "prj_1", "name": "one", "machine": machine, "env": "",
        "settings": { "persistent": true, "vcpus": 1, "timeout": 60_000, "tags": {}, "region": "iad1" },
        "status": "stopped", "current_session": "sbx_earlier", "held": false,
        "totals": { "ingress_bytes": 1, "egress_bytes": 2, "cpu_ms": 3, "duration_ms": 4 },
        "created_at": 1, "updated_at": 1, "status_updated_at": 1,
    });
    let session = json!({
        "id": "sbx_1", "project": "prj_1", "sandbox": "box_1", "sandbox_name": "one", "slot": 1,
        "machine": machine, "engine": "gvisor", "inherited_bytes": 0, "vcpus": 1, "memory_bytes": 1,
        "region": "iad1", "timeout": 60_000, "created_at": 2, "started_at": 2, "updated_at": 2,
        "epoch": "", "superseded": false,
    });
    let session = SessionRecord { state: SessionState::Starting, ..serde_json::from_value(session).unwrap() };
    (serde_json::from_value(sandbox).unwrap(), session)
}

fn after(events: impl IntoIterator<Item = SessionEvent>) -> (SandboxRecord, SessionRecord) {
    let (mut sandbox, mut session) = booting();
    for event in events {
        let _batch = advance(&mut sandbox, &mut session, event).unwrap();
    }
    (sandbox, session)
}

const START: SessionEvent = SessionEvent::Started { at: 100 };

fn stop(reason: StopReason, requested_at: u64) -> SessionEvent {
    SessionEvent::StopRequested(StopIntent { reason, requested_at, keep: None })
}

fn end() -> SessionEnd {
    SessionEnd { at: 300, cpu_ms: 30, transfer: NetworkTransfer { ingress: 10, egress: 20 }, snapshot: None }
}

#[test]
fn a_start_makes_the_session_current_and_counts_its_timeout_from_then() {
    let (sandbox, session) = after([START]);
    assert_eq!((sandbox.status, sandbox.expires_at), (SandboxStatus::Running, Some(60_100)));
    assert_eq!(sandbox.current_session, "sbx_1".parse::<SessionId>().unwrap());
    assert_eq!((sandbox.settings.engine, session.started_at), (Engine::Gvisor, 100));
}

#[test]
fn a_sandbox_that_is_stopping_has_no_deadline() {
    let (sandbox, _) = after([START, stop(StopReason::Timeout, 200)]);
    assert_eq!(
        (sandbox.status, sandbox.status_updated_at, sandbox.expires_at),
        (SandboxStatus::Stopping, 200, None)
    );
}

#[test]
fn a_second_request_to_stop_changes_nothing() {
    let first = [START, stop(StopReason::Timeout, 200)];
    let both = first.clone().into_iter().chain([stop(StopReason::Requested, 250)]);
    assert_eq!(json!(after(both)), json!(after(first)));
}

#[test]
fn a_stop_adds_the_session_to_the_totals() {
    let (sandbox, _) = after([START, stop(StopReason::Requested, 200), SessionEvent::Halted(end())]);
    assert_eq!((sandbox.status, sandbox.expires_at), (SandboxStatus::Stopped, None));
    let totals = json!({ "ingress_bytes": 11, "egress_bytes": 22, "cpu_ms": 33, "duration_ms": 204 });
    assert_eq!(json!(sandbox.totals), totals);
}

#[test]
fn a_deletion_ends_a_running_session_with_no_intent() {
    let (sandbox, session) = after([START, SessionEvent::Deleted(end())]);
    assert_eq!((sandbox.status, sandbox.expires_at), (SandboxStatus::Stopped, None));
    assert_eq!((session.stop(), session.stopped()), (None, Some(&end())));
}

#[test]
fn a_session_that_has_ended_is_not_counted_again() {
    let (mut sandbox, mut session) = after([START, SessionEvent::Lost { at: 300 }]);
    let before = json!((&sandbox, &session));
    for event in
        [START, stop(StopReason::Requested, 400), SessionEvent::Halted(end()), SessionEvent::Deleted(end())]
    {
        assert!(advance(&mut sandbox, &mut session, event).is_err());
        assert_eq!(json!((&sandbox, &session)), before);
    }
}

#[test]
fn only_a_persistent_sandbox_keeps_its_disk_unasked() {
    let mut settings = booting().0.settings;
    let kept = |settings: &SandboxSettings, keep| stop_intent(settings, StopReason::Timeout, keep, 0).keep;
    let automatic = |lifetime| Some(KeepDisk { method: CreationMethod::Automatic, lifetime });
    assert_eq!(kept(&settings, None), automatic(30 * DAY));
    settings.snapshot_expiration = Some(2 * DAY);
    assert_eq!(kept(&settings, None), automatic(2 * DAY));
    settings.keep_last_snapshots =
        Some(KeepLastSnapshots { count: 1, expiration: Some(DAY), delete_evicted: true });
    assert_eq!(kept(&settings, None), automatic(DAY));

    settings.persistent = false;
    let manual = Some(KeepDisk { method: CreationMethod::Manual, lifetime: 0 });
    assert_eq!((kept(&settings, None), kept(&settings, manual)), (None, manual));
}

#[test]
fn a_rollback_is_not_undone_by_the_automatic_snapshot_of_the_session_that_it_ends() {
    let (_, mut session) = booting();
    assert!(becomes_current(&session, CreationMethod::Automatic));
    session.superseded = true;
    assert!(!becomes_current(&session, CreationMethod::Automatic));
    assert!(becomes_current(&session, CreationMethod::Manual));
}
