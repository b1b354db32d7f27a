// Prints what each of a list of system calls answers, as JSON.
//
// Every call has invalid arguments, so it does nothing even if it reaches the kernel. The kernel
// checks those before it checks privilege, which tells its answer from the filter's.

#define _GNU_SOURCE
#include <errno.h>
#include <linux/btrfs.h>
#include <linux/fs.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BAD -1L
#define BAD_STREAM (SOCK_STREAM | 1 << 30)
#define HIGH_BITS (1L << 32)

struct call {
    const char *name;
    long number, arguments[5];
};

static const struct call calls[] = {
    {"unshare user", SYS_unshare, {CLONE_NEWUSER | 1}},
    {"unshare network", SYS_unshare, {CLONE_NEWNET | 1}},
    {"clone user", SYS_clone, {CLONE_NEWUSER | CLONE_FS}},
    {"clone mount", SYS_clone, {CLONE_NEWNS | CLONE_FS}},
    {"clone3", SYS_clone3, {0}},
    {"setns", SYS_setns, {BAD}},
    {"mount", SYS_mount, {BAD, BAD, BAD}},
    {"umount2", SYS_umount2, {BAD, BAD}},
    {"open_tree", SYS_open_tree, {BAD, BAD, BAD}},
    {"fsconfig", SYS_fsconfig, {BAD}},
    {"mount_setattr", SYS_mount_setattr, {BAD, BAD, BAD}},
    {"io_uring_setup", SYS_io_uring_setup, {0, BAD}},
    {"io_uring_enter", SYS_io_uring_enter, {BAD, 0, 0, BAD}},
    {"bpf", SYS_bpf, {BAD}},
    {"keyctl", SYS_keyctl, {BAD}},
    {"add_key", SYS_add_key, {BAD}},
    {"request_key", SYS_request_key, {BAD}},
    {"userfaultfd", SYS_userfaultfd, {BAD}},
    {"perf_event_open", SYS_perf_event_open, {BAD, 0, BAD, BAD, BAD}},
    {"socket vsock", SYS_socket, {AF_VSOCK, BAD_STREAM}},
    {"socket vsock, high bits set", SYS_socket, {AF_VSOCK | HIGH_BITS, BAD_STREAM}},
    {"socket crypto", SYS_socket, {AF_ALG, BAD_STREAM}},
    {"socket packet", SYS_socket, {AF_PACKET, BAD_STREAM}},
    {"btrfs subvolume", SYS_ioctl, {BAD, BTRFS_IOC_SUBVOL_CREATE}},
    {"btrfs subvolume, high bits set", SYS_ioctl, {BAD, BTRFS_IOC_SUBVOL_CREATE | HIGH_BITS}},

    {"syncfs", SYS_syncfs, {BAD}},
    {"close", SYS_close, {BAD}},
    {"clone thread", SYS_clone, {CLONE_THREAD}},
    {"socket inet", SYS_socket, {AF_INET, BAD_STREAM}},
    {"btrfs clone", SYS_ioctl, {BAD, FICLONE}},
};

int main(void) {
    for (size_t index = 0; index < sizeof calls / sizeof *calls; index++) {
        const long *a = calls[index].arguments;
        long result = syscall(calls[index].number, a[0], a[1], a[2], a[3], a[4], 0L);
        const char *answer = result < 0 ? strerrorname_np(errno) : "ok";
        printf("%c\"%s\": \"%s\"", index == 0 ? '{' : ',', calls[index].name, answer);
    }
    puts("}");
}
