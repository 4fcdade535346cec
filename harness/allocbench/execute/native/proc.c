#include "launch.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/kcmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int64_t field(const char *text, const char *name) {
    const char *found = strstr(text, name);
    return found ? strtoll(found + strlen(name), NULL, 10) : 0;
}

bool read_status(pid_t task, struct task_status *status) {
    char path[64], text[8192];
    snprintf(path, sizeof path, "/proc/%d/status", task);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    if (length <= 0)
        return false;
    text[length] = '\0';
    *status = (struct task_status){
        .process = (pid_t)field(text, "\nTgid:"),
        .parent = (pid_t)field(text, "\nPPid:"),
        .has_memory = strstr(text, "\nVmRSS:") != NULL,
        .private_kib = field(text, "\nRssAnon:") + field(text, "\nRssFile:"),
        .shared_kib = field(text, "\nRssShmem:"),
        .page_tables_kib = field(text, "\nVmPTE:"),
    };
    return true;
}

/* The next numbered entry of a /proc folder, or 0 at its end. */
static pid_t next_task(DIR *folder) {
    for (struct dirent *entry; (entry = readdir(folder));) {
        pid_t task = (pid_t)strtol(entry->d_name, NULL, 10);
        if (task > 0)
            return task;
    }
    return 0;
}

/* A thread through which the process's memory can be read, or 0 if it has none left. */
pid_t live_thread(pid_t process) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task", process);
    DIR *folder = opendir(path);
    if (!folder)
        return 0;
    pid_t task = next_task(folder);
    struct task_status status;
    while (task && !(read_status(task, &status) && status.has_memory))
        task = next_task(folder);
    closedir(folder);
    return task;
}

/* Scans all of /proc, because /proc/PID/task/TID/children is a kernel build option. */
void for_each_child(pid_t parent, void (*visit)(pid_t)) {
    DIR *folder = opendir("/proc");
    if (!folder)
        return;
    struct task_status status;
    for (pid_t process; (process = next_task(folder));)
        if (read_status(process, &status) && status.parent == parent)
            visit(process);
    closedir(folder);
}

void for_each_descendant(void (*visit)(pid_t process, pid_t parent)) {
    DIR *folder = opendir("/proc");
    if (!folder)
        return;
    pid_t self = getpid();
    struct task_status status;
    for (pid_t process; (process = next_task(folder));) {
        if (!read_status(process, &status))
            continue;
        pid_t parent = status.parent;
        while (status.parent > 1 && status.parent != self && read_status(status.parent, &status))
            continue;
        if (status.parent == self)
            visit(process, parent);
    }
    closedir(folder);
}

/* Containers often forbid kcmp. There, equal counters tell instead: fork does not copy the page
 * tables of file mappings, so a real copy starts out smaller than its parent. */
bool share_memory(pid_t first, pid_t second) {
    long order = syscall(SYS_kcmp, first, second, KCMP_VM, 0, 0);
    if (order >= 0)
        return order == 0;
    struct task_status a, b;
    return read_status(first, &a) && read_status(second, &b) && a.private_kib == b.private_kib &&
           a.page_tables_kib == b.page_tables_kib;
}
