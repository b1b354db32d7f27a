//! The judgement, on cases that are made up. `tests/e2e/explain.test.mjs` causes each for real.

use forkyard_model::Confidence::{Certain, Likely, Possible};
use forkyard_model::{
    CommandId, Connection, EndReason, Engine, FactSource, FailureCause as Cause, SessionId, SnapshotId,
    StopReason,
};
use forkyard_protocol::keeper::{DiskUse, Load};
use forkyard_store::{Act, Ending, Evidence, Found, Intervention, OutputCut, Reading, StorageRoom};
use serde_json::json;

use super::case::{Case, CommandRun, LostSnapshot};
use super::complaints::Complaints;
use super::judge::judge;
use super::missing::missing;
use super::{advice, facts};
use forkyard_sandbox::Denials;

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
        memory_limit_hits: 7,
        shared_limit_hits: 0,
        host_in_doubt: false,
        peak_processes: 64,
        process_limit: 64,
    };
    Reading { at: END, load, disk: DiskUse { used_bytes, quota_bytes: QUOTA } }
}

/// A command in a sandbox of one vCPU, with all evidence present and none of it amiss.
fn ended(reason: EndReason, exit_code: u8, change: impl FnOnce(&mut CommandRun)) -> Case {
    let signal = exit_code.checked_sub(128).filter(|_| reason != EndReason::Exit);
    let mut run = CommandRun {
        started_at: START,
        ended_at: END,
        timeout: None,
        ending: Some(Ending { reason, exit_code, signal, duration_ms: END - START }),
        evidence: Evidence {
            memory_kills: Some(0),
            refused_forks: Some(0),
            at_failure: Some(reading(0, 0)),
            follows_another: true,
            ..Evidence::default()
        },
        complaints: Some(Complaints::default()),
        ..CommandRun::default()
    };
    change(&mut run);
    Case { vcpus: 1, memory_bytes: 1 << 31, command: Some(run), ..Case::default() }
}

fn exited(exit_code: u8, change: impl FnOnce(&mut CommandRun)) -> Case {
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

fn denials(all: impl Into<Vec<Connection>>) -> Denials {
    let all = all.into();
    Denials { total: all.len(), latest: all.into(), is_incomplete: false }
}

fn saying(output: &str, change: impl FnOnce(&mut CommandRun)) -> Case {
    exited(1, |run| {
        run.complaints = Some(Complaints::within(output.as_bytes()));
        change(run);
    })
}

#[test]
fn limits_that_the_session_reached_earlier_are_not_blamed() {
    let case = exited(3, |_| ());
    assert_eq!(judge(&case), (Cause::Exit, Certain));
    assert_eq!(missing(&case, Cause::Exit), [""; 0]);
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
        denials: denials([denial(at, protocol, "example.com", "ceiling")]),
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
    assert_eq!(case(START - 1, "Connection reset by peer"), (Cause::Exit, Likely));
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
    assert_eq!(missing(&case, Cause::Exit).len(), 3);
}

#[test]
fn the_guest_is_named_as_a_source_and_its_names_stay_text() {
    let denials = denials(vec![denial(END, "dns", "a\n\u{1b}[2J", "deny-all"); 3]);
    let facts = facts::facts(&Case { denials, ..exited(6, |_| ()) });
    let facts: Vec<_> = facts.iter().map(|fact| (fact.source, fact.text.as_str())).collect();
    let expected = [
        (FactSource::Guest, "The command exited with code 6 after 100.0 s."),
        (FactSource::Host, r"A lookup of a\x0a\x1b[2J was denied (deny-all)."),
        (FactSource::Host, "Of 3 denials, 2 earlier or repeated ones are left out."),
        (FactSource::Host, "The session is running."),
    ];
    assert_eq!(facts, expected);
}

#[test]
fn a_kill_is_put_down_to_the_host_unless_the_sandboxs_own_limit_refused_memory() {
    let gauges = |(peak_memory_bytes, memory_limit_hits)| {
        let plain = reading(0, 0);
        Reading { load: Load { peak_memory_bytes, memory_limit_hits, ..plain.load }, ..plain }
    };
    let case = |engine, before, after| {
        let killed = ended(EndReason::Memory, 137, |run| {
            run.evidence.memory_kills = Some(1);
            (run.evidence.before, run.evidence.at_failure) = (Some(gauges(before)), Some(gauges(after)));
        });
        judge(&Case { engine, ..killed })
    };
    let (low, full) = (1 << 28, 1 << 31);
    assert_eq!(case(Engine::Container, (low, 0), (low, 0)), (Cause::HostShortage, Likely));
    assert_eq!(case(Engine::Container, (full, 7), (full, 7)), (Cause::HostShortage, Likely));
    assert_eq!(case(Engine::Container, (full, 7), (full, 9)), (Cause::Memory, Certain));
    // A kernel that does not count.
    assert_eq!(case(Engine::Container, (low, 0), (full, 0)), (Cause::Memory, Certain));
    assert_eq!(case(Engine::Container, (full, 0), (full, 0)), (Cause::Memory, Likely));
    assert_eq!(case(Engine::Gvisor, (low, 0), (low, 0)), (Cause::Memory, Certain));

    let on_a_short_host = ended(EndReason::Memory, 137, |run| {
        let mut after = gauges((full, 9));
        after.load.host_in_doubt = true;
        (run.evidence.before, run.evidence.at_failure) = (Some(gauges((full, 7))), Some(after));
    });
    assert_eq!(judge(&on_a_short_host), (Cause::Memory, Likely));
}

#[test]
fn a_refused_write_is_put_down_to_the_limit_with_the_least_room() {
    let case = |output, quota, share| {
        judge(&saying(output, |run| run.evidence.storage = Some(StorageRoom { quota, share })))
    };
    let (over, no_space) = ("Disk quota exceeded", "No space left on device");
    assert_eq!(case(over, Some(0), 0), (Cause::StorageQuota, Likely));
    assert_eq!(case(over, Some(QUOTA), 0), (Cause::StorageShortage, Likely));
    assert_eq!(case(no_space, None, 0), (Cause::StorageShortage, Likely));
    assert_eq!(case(over, Some(QUOTA / 2), QUOTA / 2), (Cause::StorageQuota, Possible));
    assert_eq!(case(over, None, QUOTA * 2), (Cause::DiskFull, Possible));
    assert_eq!(case(no_space, None, QUOTA * 2), (Cause::StorageShortage, Possible));
    assert_eq!(case("/dev/shm/a: No space left on device", None, QUOTA * 2), (Cause::Exit, Likely));
    assert_eq!(case("", Some(0), 0), (Cause::Exit, Likely));
}

#[test]
fn a_disk_that_filled_in_silence_before_the_first_reading_is_suspected() {
    let case = exited(1, |run| {
        (run.evidence.follows_another, run.evidence.at_failure) = (false, Some(reading(0, QUOTA)))
    });
    assert_eq!(judge(&case), (Cause::DiskFull, Possible));
}

#[test]
fn output_that_was_cut_is_explained_by_what_cut_it() {
    for (cut, cause) in [
        (OutputCut::SessionLimit, Cause::OutputLimit),
        (OutputCut::ProjectQuota, Cause::StorageQuota),
        (OutputCut::HostDisk, Cause::StorageShortage),
    ] {
        let case = exited(0, |run| (run.is_truncated, run.evidence.output_cut) = (true, Some(cut)));
        assert_eq!(judge(&case), (cause, Certain));
    }
}

#[test]
fn a_refused_namespace_names_the_engine_that_allows_it() {
    for (output, needed) in [
        ("bwrap: No permissions to create new namespace, likely because the kernel", Engine::Gvisor),
        ("bwrap: Creating new namespace failed: Operation not permitted", Engine::Gvisor),
        ("unshare: unshare failed: Operation not permitted", Engine::Gvisor),
        ("Codex's Linux sandbox uses bubblewrap and needs access to create user namespaces.", Engine::Gvisor),
        ("cannot clone: Operation not permitted\nError: cannot re-exec process", Engine::Microvm),
        ("Cannot connect to the Docker daemon at unix:///var/run/docker.sock.", Engine::Microvm),
        ("fuse: device not found, try 'modprobe fuse' first", Engine::Microvm),
    ] {
        let case = saying(output, |_| ());
        assert_eq!(judge(&case), (Cause::NamespaceDenied, Likely), "{output}");
        assert!(
            advice::next_step(&case, Cause::NamespaceDenied).contains(&format!("`{needed}`")),
            "{output}"
        );
        assert_eq!(judge(&Case { engine: needed, ..case }).0, Cause::Exit, "{output}");
    }
    assert_eq!(judge(&saying("error TS2503: Cannot find namespace 'JSX'.", |_| ())), (Cause::Exit, Certain));
}

#[test]
fn what_another_command_may_have_done_is_only_possible_unless_the_output_names_it() {
    let case = |named_denial| Case {
        denials: denials(["own.example", "other.example"].map(|host| denial(END, "dns", host, "deny-all"))),
        ..exited(1, |run| (run.evidence.overlapped, run.named_denial) = (true, named_denial))
    };
    assert_eq!(judge(&case(None)), (Cause::LookupDenied, Possible));
    assert!(
        missing(&case(None), Cause::LookupDenied).concat().contains("another command ran at the same time")
    );
    assert_eq!(judge(&case(Some(0))), (Cause::LookupDenied, Likely));
    assert!(advice::next_step(&case(Some(0)), Cause::LookupDenied).contains("own.example"));
}

#[test]
fn an_exit_is_never_certain_if_denials_went_unrecorded() {
    let denials = Denials { is_incomplete: true, ..Denials::default() };
    assert_eq!(judge(&Case { denials, ..exited(1, |_| ()) }), (Cause::Exit, Likely));
}
