//! Answering system calls in the kernel's place, as in `seccomp_unotify(2)`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use libc::{SECCOMP_IOCTL_NOTIF_ID_VALID, SECCOMP_IOCTL_NOTIF_RECV, SECCOMP_IOCTL_NOTIF_SEND};

use crate::ioctl::request;
use crate::result::check;

/// With this as their unused third argument, `fstatfs` and `sysinfo` reach the kernel. It is no secret: it only
/// keeps the listener from waiting for itself.
pub const PASS: u64 = 0x666f_726b_7961_7264;

#[derive(Debug)]
pub struct NotifyListener(pub OwnedFd);

#[derive(Clone, Copy, Debug)]
pub struct Notification {
    id: u64,
    /// In the listener's PID namespace. It names the caller only [while that waits](NotifyListener::is_waiting).
    pub thread: u32,
    pub call: SupervisedCall,
}

/// `path` and `output` are addresses in the caller's memory.
#[derive(Clone, Copy, Debug)]
pub enum SupervisedCall {
    StatFs { path: u64, output: u64 },
    FStatFs { file: RawFd, output: u64 },
    SysInfo { output: u64 },
    Fallocate { file: RawFd, mode: u64, offset: u64, length: u64 },
    Other,
}

impl NotifyListener {
    /// Fails with `ENOENT` if the caller was interrupted meanwhile.
    pub fn receive(&self) -> io::Result<Notification> {
        // SAFETY: the request takes `seccomp_notif`, which holds only integers.
        let received =
            unsafe { request(&self.0, SECCOMP_IOCTL_NOTIF_RECV, |_: &mut libc::seccomp_notif| ()) }?;
        let [first, second, third, fourth, ..] = received.data.args;
        let file = RawFd::try_from(first & u64::from(u32::MAX)).unwrap_or(-1);
        let call = match received.data.nr.into() {
            libc::SYS_statfs => SupervisedCall::StatFs { path: first, output: second },
            libc::SYS_fstatfs => SupervisedCall::FStatFs { file, output: second },
            libc::SYS_sysinfo => SupervisedCall::SysInfo { output: first },
            libc::SYS_fallocate => {
                SupervisedCall::Fallocate { file, mode: second, offset: third, length: fourth }
            }
            _ => SupervisedCall::Other,
        };
        Ok(Notification { id: received.id, thread: received.pid, call })
    }

    pub fn is_waiting(&self, notification: &Notification) -> bool {
        // SAFETY: the request takes one `u64`.
        unsafe { request(&self.0, SECCOMP_IOCTL_NOTIF_ID_VALID, |id: &mut u64| *id = notification.id) }
            .is_ok()
    }

    /// Has the call return zero without running.
    pub fn succeed(&self, notification: &Notification) {
        self.answer(notification, 0);
    }

    /// Has the kernel run the call after all.
    pub fn proceed(&self, notification: &Notification) {
        const CONTINUE: u32 = 1;
        self.answer(notification, CONTINUE);
    }

    fn answer(&self, notification: &Notification, flags: u32) {
        let fill =
            |answer: &mut libc::seccomp_notif_resp| (answer.id, answer.flags) = (notification.id, flags);
        // SAFETY: the request takes `seccomp_notif_resp`, which holds only integers. It fails only if the
        // caller has been killed.
        let _ = unsafe { request(&self.0, SECCOMP_IOCTL_NOTIF_SEND, fill) };
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpaceFigures {
    pub size: u64,
    pub used: u64,
    pub available: u64,
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct MemoryFigures {
    pub total: u64,
    pub free: u64,
    pub shared: u64,
}

/// What `fstatfs` writes for `file`, with these figures for the kernel's.
pub fn statfs_answer(file: impl AsFd, space: SpaceFigures) -> io::Result<Vec<u8>> {
    let fill = |answer: &mut libc::statfs| {
        // SAFETY: the kernel writes one `statfs`.
        check(unsafe { libc::syscall(libc::SYS_fstatfs, file.as_fd().as_raw_fd(), &raw mut *answer, PASS) })?;
        let blocks = |bytes: u64| bytes / answer.f_bsize.cast_unsigned().max(1);
        (answer.f_blocks, answer.f_bfree, answer.f_bavail) =
            (blocks(space.size), blocks(space.size.saturating_sub(space.used)), blocks(space.available));
        Ok(())
    };
    // SAFETY: `statfs` holds only integers.
    unsafe { bytes_of(fill) }
}

/// What `sysinfo` writes, with these figures for the kernel's, and no swap.
pub fn sysinfo_answer(memory: MemoryFigures) -> io::Result<Vec<u8>> {
    let fill = |answer: &mut libc::sysinfo| {
        // SAFETY: the kernel writes one `sysinfo`.
        check(unsafe { libc::syscall(libc::SYS_sysinfo, &raw mut *answer, 0, PASS) })?;
        (answer.totalram, answer.freeram, answer.sharedram) = (memory.total, memory.free, memory.shared);
        (answer.bufferram, answer.totalswap, answer.freeswap, answer.mem_unit) = (0, 0, 0, 1);
        Ok(())
    };
    // SAFETY: `sysinfo` holds only integers.
    unsafe { bytes_of(fill) }
}

/// # Safety
///
/// `T` must be valid for any bit pattern, and `fill` must write its fields, never a whole `T` with its padding.
unsafe fn bytes_of<T>(fill: impl FnOnce(&mut T) -> io::Result<()>) -> io::Result<Vec<u8>> {
    let mut value = std::mem::MaybeUninit::<T>::zeroed();
    // SAFETY: the caller promises that zeroes are a valid `T`.
    fill(unsafe { value.assume_init_mut() })?;
    // SAFETY: every byte was zeroed, and the value has not moved since.
    Ok(unsafe { std::slice::from_raw_parts(value.as_ptr().cast::<u8>(), size_of::<T>()) }.to_vec())
}
