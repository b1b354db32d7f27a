//! The system calls whose fate does not depend on their arguments.

use linux_raw_sys::general::*;

/// These run.
#[rustfmt::skip]
pub(super) const ALLOWED: &[&[u32]] = &[
    // Opening, reading and writing files.
    &[
        __NR_openat, __NR_openat2, __NR_close, __NR_close_range, __NR_dup, __NR_dup3, __NR_fcntl, __NR_flock,
        __NR_lseek, __NR_read, __NR_readv, __NR_pread64, __NR_preadv, __NR_preadv2, __NR_write, __NR_writev,
        __NR_pwrite64, __NR_pwritev, __NR_pwritev2, __NR_sendfile, __NR_copy_file_range, __NR_splice,
        __NR_tee, __NR_vmsplice, __NR_pipe2, __NR_truncate, __NR_ftruncate, __NR_fallocate, __NR_fadvise64,
        __NR_readahead, __NR_cachestat, __NR_fsync, __NR_fdatasync, __NR_sync_file_range, __NR_memfd_create,
        // These flush the neighbours' files too, but a program that calls them counts on its own being safe.
        __NR_sync, __NR_syncfs,
    ],
    // Asynchronous I/O of the older kind, which databases use.
    &[
        __NR_io_setup, __NR_io_destroy, __NR_io_submit, __NR_io_cancel, __NR_io_getevents, __NR_io_pgetevents,
    ],
    // Names and attributes. `mknodat` makes pipes; a device needs a capability on the host.
    &[
        __NR_getcwd, __NR_chdir, __NR_fchdir, __NR_chroot, __NR_umask, __NR_getdents64, __NR_mkdirat,
        __NR_mknodat, __NR_linkat, __NR_symlinkat, __NR_readlinkat, __NR_unlinkat, __NR_renameat,
        __NR_renameat2, __NR_faccessat, __NR_faccessat2, __NR_fstat, __NR_newfstatat, __NR_statx, __NR_statfs,
        __NR_fstatfs, __NR_utimensat, __NR_fchmod, __NR_fchmodat, __NR_fchmodat2, __NR_fchown, __NR_fchownat,
        __NR_file_getattr, __NR_file_setattr,
    ],
    // Extended attributes.
    &[
        __NR_getxattr, __NR_lgetxattr, __NR_fgetxattr, __NR_getxattrat, __NR_setxattr, __NR_lsetxattr,
        __NR_fsetxattr, __NR_setxattrat, __NR_listxattr, __NR_llistxattr, __NR_flistxattr, __NR_listxattrat,
        __NR_removexattr, __NR_lremovexattr, __NR_fremovexattr, __NR_removexattrat,
    ],
    // Waiting for events.
    &[
        __NR_ppoll, __NR_pselect6, __NR_epoll_create1, __NR_epoll_ctl, __NR_epoll_pwait, __NR_epoll_pwait2,
        __NR_eventfd2, __NR_signalfd4, __NR_inotify_init1, __NR_inotify_add_watch, __NR_inotify_rm_watch,
    ],
    // A process's own memory.
    &[
        __NR_brk, __NR_mmap, __NR_munmap, __NR_mremap, __NR_mprotect, __NR_msync, __NR_madvise, __NR_mincore,
        __NR_mlock, __NR_mlock2, __NR_mlockall, __NR_munlock, __NR_munlockall, __NR_mseal, __NR_membarrier,
        __NR_remap_file_pages, __NR_map_shadow_stack, __NR_pkey_alloc, __NR_pkey_free, __NR_pkey_mprotect,
        __NR_get_mempolicy, __NR_set_mempolicy, __NR_mbind,
    ],
    // Processes and threads.
    &[
        __NR_execve, __NR_execveat, __NR_exit, __NR_exit_group, __NR_wait4, __NR_waitid, __NR_getpid,
        __NR_getppid, __NR_gettid, __NR_getpgid, __NR_setpgid, __NR_getsid, __NR_setsid, __NR_pidfd_open,
        __NR_prctl, __NR_getrlimit, __NR_getrusage, __NR_set_tid_address,
        __NR_set_robust_list, __NR_get_robust_list, __NR_rseq, __NR_futex, __NR_futex_wait, __NR_futex_waitv,
        __NR_futex_wake, __NR_futex_requeue,
    ],
    // Debuggers and profilers. The kernel lets these reach only processes that the caller may trace.
    &[__NR_ptrace, __NR_process_vm_readv, __NR_process_vm_writev, __NR_kcmp, __NR_pidfd_getfd],
    // Programs that confine themselves further.
    &[__NR_seccomp, __NR_landlock_create_ruleset, __NR_landlock_add_rule, __NR_landlock_restrict_self],
    // Users, groups and capabilities.
    &[
        __NR_getuid, __NR_geteuid, __NR_getresuid, __NR_setuid, __NR_setreuid, __NR_setresuid, __NR_setfsuid,
        __NR_getgid, __NR_getegid, __NR_getresgid, __NR_setgid, __NR_setregid, __NR_setresgid, __NR_setfsgid,
        __NR_getgroups, __NR_setgroups, __NR_capget, __NR_capset,
    ],
    // Scheduling. Raising a priority needs a capability on the host.
    &[
        __NR_sched_yield, __NR_sched_getaffinity, __NR_sched_setaffinity, __NR_sched_getattr,
        __NR_sched_setattr, __NR_sched_getparam, __NR_sched_setparam, __NR_sched_getscheduler,
        __NR_sched_setscheduler, __NR_sched_get_priority_max, __NR_sched_get_priority_min,
        __NR_sched_rr_get_interval, __NR_getpriority, __NR_setpriority, __NR_ioprio_get, __NR_ioprio_set,
        __NR_getcpu,
    ],
    // Signals.
    &[
        __NR_kill, __NR_tkill, __NR_tgkill, __NR_pidfd_send_signal, __NR_rt_sigaction, __NR_rt_sigpending,
        __NR_rt_sigprocmask, __NR_rt_sigqueueinfo, __NR_rt_tgsigqueueinfo, __NR_rt_sigreturn,
        __NR_rt_sigsuspend, __NR_rt_sigtimedwait, __NR_sigaltstack, __NR_restart_syscall,
    ],
    // Clocks and timers. The two that can adjust a clock only read it without a capability on the host.
    &[
        __NR_clock_getres, __NR_clock_gettime, __NR_gettimeofday, __NR_times, __NR_adjtimex,
        __NR_clock_adjtime, __NR_nanosleep, __NR_clock_nanosleep, __NR_getitimer, __NR_setitimer,
        __NR_timer_create, __NR_timer_delete, __NR_timer_getoverrun, __NR_timer_gettime, __NR_timer_settime,
        __NR_timerfd_create, __NR_timerfd_gettime, __NR_timerfd_settime,
    ],
    // Sockets, once they have been made.
    &[
        __NR_bind, __NR_listen, __NR_accept, __NR_accept4, __NR_connect, __NR_shutdown, __NR_getsockname,
        __NR_getpeername, __NR_getsockopt, __NR_sendto, __NR_sendmsg, __NR_sendmmsg,
        __NR_recvfrom, __NR_recvmsg, __NR_recvmmsg,
    ],
    // Queues, semaphores and shared memory, in the guest's own IPC namespace.
    &[
        __NR_mq_open, __NR_mq_unlink, __NR_mq_getsetattr, __NR_mq_notify, __NR_mq_timedsend,
        __NR_mq_timedreceive, __NR_msgget, __NR_msgctl, __NR_msgsnd, __NR_msgrcv, __NR_semget, __NR_semctl,
        __NR_semop, __NR_semtimedop, __NR_shmget, __NR_shmctl, __NR_shmat, __NR_shmdt,
    ],
    // Facts about the system.
    &[__NR_uname, __NR_sysinfo, __NR_getrandom],
    // Older forms of the calls above, and thread-local storage.
    #[cfg(target_arch = "x86_64")]
    &[
        __NR_open, __NR_creat, __NR_dup2, __NR_pipe, __NR_getdents, __NR_mkdir, __NR_mknod, __NR_link,
        __NR_symlink, __NR_readlink, __NR_unlink, __NR_rmdir, __NR_rename, __NR_access, __NR_stat, __NR_lstat,
        __NR_utime, __NR_utimes, __NR_futimesat, __NR_chmod, __NR_chown, __NR_lchown, __NR_poll, __NR_select,
        __NR_epoll_create, __NR_epoll_wait, __NR_eventfd, __NR_signalfd, __NR_inotify_init, __NR_fork,
        __NR_vfork, __NR_getpgrp, __NR_pause, __NR_alarm, __NR_time, __NR_arch_prctl,
    ],
    // The kernel makes this call itself when the host traces a guest's function.
    #[cfg(target_arch = "x86_64")]
    &[__NR_uretprobe],
];

/// These fail with `EPERM`.
#[rustfmt::skip]
pub(super) const FORBIDDEN: &[&[u32]] = &[
    // Mounts and other namespaces.
    &[
        __NR_mount, __NR_umount2, __NR_pivot_root, __NR_fsopen, __NR_fsconfig, __NR_fsmount, __NR_fspick,
        __NR_move_mount, __NR_open_tree, __NR_open_tree_attr, __NR_mount_setattr, __NR_setns,
        __NR_sethostname, __NR_setdomainname,
    ],
    // Large interfaces with a record of exploits.
    &[
        __NR_bpf, __NR_io_uring_setup, __NR_io_uring_enter, __NR_io_uring_register, __NR_perf_event_open,
        __NR_userfaultfd,
    ],
    // Keyrings, which no namespace of the guest's fully separates.
    &[__NR_add_key, __NR_keyctl, __NR_request_key],
    // Ways to reach or watch files around the guest's root.
    &[
        __NR_name_to_handle_at, __NR_open_by_handle_at, __NR_fanotify_init, __NR_fanotify_mark, __NR_quotactl,
        __NR_quotactl_fd,
    ],
    // Moving memory between the host's nodes.
    &[__NR_migrate_pages, __NR_move_pages],
    // Administering the host.
    &[
        __NR_init_module, __NR_finit_module, __NR_delete_module, __NR_kexec_load, __NR_kexec_file_load,
        __NR_reboot, __NR_swapon, __NR_swapoff, __NR_acct, __NR_syslog, __NR_vhangup, __NR_settimeofday,
        __NR_clock_settime,
    ],
    // I/O ports and segment tables.
    #[cfg(target_arch = "x86_64")]
    &[__NR_ioperm, __NR_iopl, __NR_modify_ldt],
];
