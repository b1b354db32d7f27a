//! What a child of `fork` may do.

#![allow(unsafe_code, clippy::unwrap_used)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};

use forkyard_linux::process::{ForkOptions, fork};
use rustix::process::{WaitId, WaitIdOptions, waitid};

fn main() {
    the_c_library_knows_the_childs_thread();
    a_withheld_file_is_let_go_of_and_its_number_is_not_reused();
}

fn assert_passes_in_child(options: ForkOptions<'_>, checks: impl FnOnce()) {
    let child = fork(options, checks).unwrap();
    let status = waitid(WaitId::PidFd(child.pidfd.as_fd()), WaitIdOptions::EXITED).unwrap();
    assert_eq!(status.and_then(|status| status.exit_status()), Some(0));
}

fn the_c_library_knows_the_childs_thread() {
    assert_passes_in_child(ForkOptions::default(), || {
        // SAFETY: it has no conditions.
        let main = unsafe { libc::pthread_self() };
        // SAFETY: the main thread outlives the call, and a process ignores this signal by default.
        let signalled = std::thread::spawn(move || unsafe { libc::pthread_kill(main, libc::SIGURG) });
        // With the parent's id, the library would find no such thread in this process.
        assert_eq!(signalled.join().unwrap(), 0);
        assert_passes_in_child(ForkOptions::default(), || ());
    });
}

fn a_withheld_file_is_let_go_of_and_its_number_is_not_reused() {
    let (reader, writer) = io::pipe().unwrap();
    let kept = [reader.as_raw_fd()];
    let closed = ForkOptions { closed: Some(writer.as_fd()), ..ForkOptions::default() };
    for options in [closed, ForkOptions { keep_only: Some(&kept), ..ForkOptions::default() }] {
        (&writer).write_all(b"!").unwrap();
        assert_passes_in_child(options, || {
            let later: Vec<_> = (0..8).map(|_| File::create("/dev/null").unwrap()).collect();
            assert!(later.iter().all(|file| file.as_raw_fd() != writer.as_raw_fd()));
            assert_eq!((&writer).write(b"?").unwrap_err().raw_os_error(), Some(libc::EBADF));
            (&reader).read_exact(&mut [0]).unwrap();
        });
    }
}
