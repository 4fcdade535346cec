/* The launcher opens each memory file itself, so that its size stays readable after the workload
 * has mapped it and closed the descriptor. It lets go once no process holds or maps the file. */
#include "launch.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct memfd {
    int handle;
    dev_t device;
    ino_t inode;
    bool used;
} *files;
static size_t count;

bool memfd_any(void) {
    return count > 0;
}

bool memfd_mark_used(dev_t device, ino_t inode) {
    for (size_t i = 0; i < count; i++) {
        if (files[i].device == device && files[i].inode == inode) {
            files[i].used = true;
            return true;
        }
    }
    return false;
}

static void remember(int handle) {
    struct stat info;
    if (fstat(handle, &info) != 0 || memfd_mark_used(info.st_dev, info.st_ino)) {
        close(handle);
        return;
    }
    struct memfd *grown = realloc(files, (count + 1) * sizeof *files);
    if (!grown)
        abort();
    files = grown;
    files[count++] = (struct memfd){handle, info.st_dev, info.st_ino, true};
}

void memfd_discover(pid_t task) {
    static const char prefix[] = "/memfd:";
    char path[64], target[sizeof prefix - 1];
    snprintf(path, sizeof path, "/proc/%d/fd", task);
    int folder_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0)
        return;
    DIR *folder = fdopendir(folder_fd);
    if (!folder)
        abort();
    for (struct dirent *entry; (entry = readdir(folder));) {
        ssize_t length = readlinkat(folder_fd, entry->d_name, target, sizeof target);
        if (length != sizeof target || memcmp(target, prefix, sizeof target) != 0)
            continue;
        int handle = openat(folder_fd, entry->d_name, O_PATH | O_CLOEXEC);
        if (handle >= 0)
            remember(handle);
    }
    closedir(folder);
}

/* Drops the files not marked since the previous call. */
void memfd_forget_unused(void) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (files[i].used) {
            files[i].used = false;
            files[kept++] = files[i];
        } else {
            close(files[i].handle);
        }
    }
    count = kept;
}

int64_t memfd_kib(void) {
    int64_t total = 0;
    struct stat info;
    for (size_t i = 0; i < count; i++)
        if (fstat(files[i].handle, &info) == 0)
            total += info.st_blocks / 2;
    return total;
}
