//! The signals that would end this process.

use std::io;
use std::task::{Context, Poll};

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Each by the number that the API takes, which is Linux's, and by this system's.
const CAUGHT: [(u8, SignalKind); 6] = [
    (1, SignalKind::hangup()),
    (2, SignalKind::interrupt()),
    (3, SignalKind::quit()),
    (10, SignalKind::user_defined1()),
    (12, SignalKind::user_defined2()),
    (15, SignalKind::terminate()),
];

pub struct SignalStreams(Vec<(u8, Signal)>);

impl SignalStreams {
    /// A signal that is ignored, as under `nohup`, stays so.
    pub fn catch() -> io::Result<Self> {
        let ignored = if cfg!(target_os = "linux") { ignored_by_proc() } else { ignored_by_child() };
        let heeded = CAUGHT.into_iter().filter(|(_, kind)| ignored.unwrap_or(0) & bit(*kind) == 0);
        heeded.map(|(number, kind)| Ok((number, signal(kind)?))).collect::<io::Result<_>>().map(Self)
    }

    /// Gives the API's number for a signal that has arrived.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<u8> {
        let arrived =
            |(number, signal): &mut (u8, Signal)| signal.poll_recv(context).is_ready().then_some(*number);
        self.0.iter_mut().find_map(arrived).map_or(Poll::Pending, Poll::Ready)
    }
}

/// A signal's place in a mask.
fn bit(kind: SignalKind) -> u64 {
    1 << (kind.as_raw_value() - 1)
}

fn ignored_by_proc() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?.trim(), 16).ok()
}

/// Without `/proc`, only an unsafe call tells. But a child inherits what is ignored, and a shell cannot trap that.
fn ignored_by_child() -> Option<u64> {
    ignored_by(std::process::Command::new("/bin/sh"))
}

fn ignored_by(mut shell: std::process::Command) -> Option<u64> {
    let script = r#"for number; do trap "echo $number" "$number"; kill "-$number" $$; done"#;
    let numbers = CAUGHT.map(|(_, kind)| kind.as_raw_value().to_string());
    let output = shell.env_clear().args(["-c", script, "sh"]).args(&numbers).output().ok()?;
    let trapped = String::from_utf8(output.stdout).ok().filter(|_| output.status.success())?;
    let ignored =
        CAUGHT.iter().zip(numbers).filter(|(_, number)| !trapped.lines().any(|line| line == number));
    Some(ignored.map(|((_, kind), _)| bit(*kind)).sum())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_tells_which_signals_it_inherited_as_ignored() {
        let ours = ignored_by_child().unwrap();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"trap '' HUP USR2; exec /bin/sh "$@""#, "sh"]);
        let added = bit(SignalKind::hangup()) | bit(SignalKind::user_defined2());
        assert_eq!(ignored_by(shell), Some(ours | added));
        if let Some(all) = ignored_by_proc() {
            assert_eq!(ours, CAUGHT.iter().map(|(_, kind)| all & bit(*kind)).sum::<u64>());
        }
    }
}
