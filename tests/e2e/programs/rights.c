// Prints its effective uid and capabilities, and then the links, owner and mode of each path that it is given.

#include <linux/capability.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **paths) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    if (syscall(SYS_capget, &header, sets) != 0) return 1;
    printf("uid %u capabilities %x\n", geteuid(), sets[0].effective);
    for (int index = 1; index < count; index++) {
        struct stat status;
        if (lstat(paths[index], &status) != 0) puts("absent");
        else printf("%u %u:%u %o\n", (unsigned)status.st_nlink, status.st_uid, status.st_gid, status.st_mode & 07777);
    }
    return 0;
}
