//! The judgement, on cases that are made up. `tests/e2e/explain.test.mjs` causes each for real.

use forkyard_protocol::keeper::{DiskUse, Load};
use forkyard_store::{Act, Ending, Evidence, Found, Intervention, Reading};
use forkyard_wire::Confidence::{Certain, Likely, Possible};
use forkyard_wire::{
    CommandId, Connection, EndReason, FactSource, FailureCause as Cause, SessionId, SnapshotId, StopReason,
};
use serde_json::json;

use super::case::{Case, Complaints, LostSnapshot, Run};
use super::judge::judge;
use super::{advice, facts};

const START: u64 = 1_000_000;
const END: u64 = START + 100_000;
const QUOTA: u64 = 1 << 30;

/// Its peaks show that the session has reached every limit at some time.
fn reading(runnable_threads: u64, used_bytes: u64) -> Reading {
    let load = Load {
        cpu_ms: 9000,
        throttled_ms: 9000,
        runnable_threads,
        memory_bytes: 1 << 20,
        peak_memory_bytes: 1 << 31,
        peak_processes: 64,
        process_limit: 64,
    };
    Reading { at: END, load, disk: DiskUse { used_bytes, quota_bytes: QUOTA } }
}

/// A command in a sandbox of one vCPU, with all evidence present and none of it amiss.
fn ended(reason: EndReason, exit_code: u8, change: impl FnOnce(&mut Run)) -> Case {
    let signal = exit_code.checked_sub(128).filter(|_| reason != EndReason::Exit);
    let mut run = Run {
        started_at: START,
        ended_at: END,
        timeout: None,
        ending: Some(Ending { reason, exit_code, signal, duration_ms: END - START }),
        evidence: Evidence {
            memory_kills: Some(0),
            refused_forks: Some(0),
            at_failure: Some(reading(0, 0)),
            ..Evidence::default()
        },
        complaints: Some(Complaints::default()),
    };
    change(&mut run);
    Case { vcpus: 1, command: Some(run), ..Case::default() }
}

fn exited(exit_code: u8, change: impl FnOnce(&mut Run)) -> Case {
    ended(EndReason::Exit, exit_code, change)
}

fn after(mut case: Case, at: u64, act: Act) -> Case {
    case.interventions.push(Intervention::new(&SessionId::random(), at, act));
    case
}

fn signal(signal: u8) -> Act {
    Act::Signal { command: CommandId::random(), signal, by: "ci".to_owned() }
}

fn denial(at: u64, protocol: &str, host: &str, rule: &str) -> Connection {
    let denial = json!({
        "at": at, "protocol": protocol, "host": host, "port": 443, "verdict": "denied", "rule": rule,
        "intercepted": false, "sentBytes": 0, "receivedBytes": 0, "durationMs": 0,
    });
    serde_json::from_value(denial).unwrap()
}

#[test]
fn limits_that_the_session_reached_earlier_are_not_blamed() {
    let case = exited(3, |_| ());
    assert_eq!(judge(&case), (Cause::Exit, Certain));
    assert_eq!(facts::missing(&case, Cause::Exit), [""; 0]);
    assert_eq!(judge(&exited(137, |_| ())), (Cause::Exit, Certain));
}

#[test]
fn a_disk_is_blamed_only_if_the_command_filled_it_or_complained() {
    let case = |during: &[u64], at_end, output: &str| {
        judge(&exited(1, |run| {
            run.evidence.readings = during.iter().map(|used| reading(1, *used)).collect();
            run.evidence.at_failure = Some(reading(0, at_end));
            run.complaints = Some(Complaints::within(output.as_bytes()));
        }))
    };
    assert_eq!(case(&[], QUOTA, "cp: Disk quota exceeded"), (Cause::DiskFull, Likely));
    assert_eq!(case(&[0, QUOTA], QUOTA, ""), (Cause::DiskFull, Likely));
    assert_eq!(case(&[], 0, "Error: EDQUOT"), (Cause::DiskFull, Possible));
    assert_eq!(case(&[], QUOTA, "no such file"), (Cause::Exit, Likely));
    assert_eq!(case(&[QUOTA], QUOTA, "API quota exceeded"), (Cause::Exit, Likely));
}

#[test]
fn a_killed_child_is_found_however_its_shell_exits() {
    let case = |code| judge(&exited(code, |run| run.evidence.memory_kills = Some(1)));
    assert_eq!([case(0), case(1)], [(Cause::Memory, Certain), (Cause::Memory, Likely)]);
}

#[test]
fn a_refused_fork_explains_a_failure_but_makes_none() {
    let case = |code| judge(&exited(code, |run| run.evidence.refused_forks = Some(2))).0;
    assert_eq!([case(0), case(1)], [Cause::None, Cause::ProcessLimit]);
}

#[test]
fn want_of_cpu_explains_lateness_but_no_exit_code() {
    let case = |reason, code, threads: &[u64]| {
        let readings = threads.iter().map(|count| reading(*count, 0)).collect();
        judge(&ended(reason, code, |run| run.evidence.readings = readings)).0
    };
    assert_eq!(case(EndReason::CommandTimeout, 137, &[0, 4, 4]), Cause::CpuThrottled);
    assert_eq!(case(EndReason::Exit, 0, &[4, 4]), Cause::CpuThrottled);
    assert_eq!(case(EndReason::Exit, 2, &[4, 4]), Cause::Exit);
    for threads in [[1, 1].as_slice(), &[4], &[4, 4, 0]] {
        assert_eq!(case(EndReason::CommandTimeout, 137, threads), Cause::CommandTimeout);
    }
}

#[test]
fn a_signal_is_blamed_if_the_command_died_of_it_or_soon_heeded_it() {
    let died = || ended(EndReason::Signal, 137, |_| ());
    assert_eq!(judge(&after(died(), START, signal(9))), (Cause::Killed, Certain));
    assert_eq!(judge(&after(died(), END + 1, signal(9))).0, Cause::Signal);
    assert_eq!(judge(&after(died(), END, signal(15))).0, Cause::Signal);
    assert_eq!(judge(&after(exited(1, |_| ()), END, signal(15))), (Cause::Killed, Likely));
    assert_eq!(judge(&after(exited(1, |_| ()), START, signal(15))).0, Cause::Exit);
    assert_eq!(judge(&after(exited(1, |_| ()), END, signal(10))).0, Cause::Exit);
    let lost_a_child = ended(EndReason::Memory, 137, |run| run.evidence.memory_kills = Some(1));
    assert_eq!(judge(&after(lost_a_child, END, signal(9))).0, Cause::Killed);
}

#[test]
fn a_denial_is_blamed_only_for_a_failure_that_soon_follows() {
    let case = |code, at, protocol| Case {
        denials: vec![denial(at, protocol, "example.com", "ceiling")],
        ..exited(code, |_| ())
    };
    assert_eq!(judge(&case(6, END, "dns")), (Cause::LookupDenied, Likely));
    assert_eq!(judge(&case(7, END, "tcp")), (Cause::ConnectionDenied, Likely));
    assert_eq!(judge(&case(1, START, "tcp")), (Cause::Exit, Likely));
    assert_eq!(judge(&case(0, END, "tcp")).0, Cause::None);
    assert!(advice::next_step(&case(7, END, "tcp"), Cause::ConnectionDenied).contains("network ceiling"));
}

#[test]
fn a_restart_that_the_command_outlived_is_blamed_only_for_network_trouble() {
    let case = |at, output: &str| {
        let failed = exited(1, |run| run.complaints = Some(Complaints::within(output.as_bytes())));
        judge(&after(failed, at, Act::Restart(Found::Running)))
    };
    assert_eq!(case(END, "Connection reset by peer"), (Cause::ServerRestart, Likely));
    assert_eq!(case(END, "1 test failed"), (Cause::Exit, Likely));
    assert_eq!(case(START - 1, "Connection reset by peer"), (Cause::Exit, Certain));
}

#[test]
fn a_session_that_died_is_put_down_to_a_restart_only_if_one_found_it_dead() {
    let lost = || Case { stop: Some(StopReason::Exited), ..ended(EndReason::Lost, 137, |_| ()) };
    let case = |found| judge(&after(lost(), START, Act::Restart(found)));
    assert_eq!(case(Found::LostWithHost), (Cause::ServerRestart, Certain));
    assert_eq!(case(Found::Dead), (Cause::ServerRestart, Likely));
    assert_eq!(case(Found::Running), (Cause::SandboxDied, Certain));
}

#[test]
fn a_lost_snapshot_outranks_a_timeout_but_one_never_made_does_not() {
    let case = |stop, lost| judge(&Case { stop: Some(stop), lost_snapshot: Some(lost), ..Case::default() }).0;
    let deleted = LostSnapshot::DeletedOrExpired(SnapshotId::random());
    assert_eq!(case(StopReason::Timeout, deleted), Cause::SnapshotMissing);
    assert_eq!(case(StopReason::Timeout, LostSnapshot::NeverMade), Cause::SessionTimeout);
    assert_eq!(case(StopReason::Requested, LostSnapshot::NeverMade), Cause::SnapshotMissing);
}

#[test]
fn a_record_of_an_older_release_says_what_it_lacks() {
    let case = exited(1, |run| (run.evidence, run.complaints) = (Evidence::default(), None));
    assert_eq!(judge(&case), (Cause::Exit, Likely));
    assert_eq!(facts::missing(&case, Cause::Exit).len(), 3);
}

#[test]
fn the_guest_is_named_as_a_source_and_its_names_stay_text() {
    let denials = vec![denial(END, "dns", "a\n\u{1b}[2J", "deny-all"); 3];
    let facts = facts::facts(&Case { denials, ..exited(6, |_| ()) });
    let facts: Vec<_> = facts.iter().map(|fact| (fact.source, fact.text.as_str())).collect();
    let expected = [
        (FactSource::Guest, "The command exited with code 6 after 100.0 s."),
        (FactSource::Host, r"A lookup of a\x0a\x1b[2J was denied (deny-all)."),
        (FactSource::Host, "The session is running."),
    ];
    assert_eq!(facts, expected);
}
