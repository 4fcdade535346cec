#include "launch.h"

#include <dirent.h>
#include <elf.h>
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

/* The line has the process's id in each namespace, and the innermost comes last. */
static pid_t innermost_id(const char *text) {
    const char *line = strstr(text, "\nNStgid:");
    if (!line)
        return (pid_t)field(text, "\nTgid:");
    const char *last = memrchr(line, '\t', strcspn(line + 1, "\n"));
    return last ? (pid_t)strtol(last, NULL, 10) : 0;
}

/* Reads the start of /proc/TASK/NAME, and returns its length, which is 0 or less on failure. */
static ssize_t read_file(pid_t task, const char *name, void *buffer, size_t size) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", task, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    ssize_t length = read(fd, buffer, size);
    close(fd);
    return length;
}

bool read_status(pid_t task, struct task_status *status) {
    char text[8192];
    ssize_t length = read_file(task, "status", text, sizeof text - 1);
    if (length <= 0)
        return false;
    text[length] = '\0';
    *status = (struct task_status){
        .process = (pid_t)field(text, "\nTgid:"),
        .parent = (pid_t)field(text, "\nPPid:"),
        .own_id = innermost_id(text),
        .has_memory = strstr(text, "\nVmRSS:") != NULL,
        .private_kib = field(text, "\nRssAnon:") + field(text, "\nRssFile:"),
        .shared_kib = field(text, "\nRssShmem:"),
        .page_tables_kib = field(text, "\nVmPTE:"),
    };
    return true;
}

bool read_stat(pid_t process, pid_t thread, struct task_stat *stat) {
    enum { STATE = 3, PARENT, GROUP, STARTED = 22, CPU = 39 }; /* as in proc(5) */
    char name[32], text[1024] = {0};
    snprintf(name, sizeof name, "task/%d/stat", thread);
    char *rest = read_file(process, name, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    if (!rest)
        return false;
    char state = rest[2];
    rest += 3;
    uint64_t fields[CPU + 1];
    for (int i = STATE + 1; i <= CPU; i++)
        fields[i] = strtoull(rest, &rest, 10);
    *stat = (struct task_stat){
        .state = state,
        .parent = (pid_t)fields[PARENT],
        .group = (pid_t)fields[GROUP],
        .started = fields[STARTED],
        .cpu = (int)fields[CPU],
    };
    return true;
}

bool read_system_call(pid_t stopped_task, struct system_call *call) {
    char text[256] = {0}, *rest;
    if (read_file(stopped_task, "syscall", text, sizeof text - 1) <= 0)
        return false;
    call->number = strtol(text, &rest, 10);
    for (size_t i = 0; i < sizeof call->arguments / sizeof *call->arguments; i++)
        call->arguments[i] = strtoull(rest, &rest, 16);
    return true;
}

pid_t own_id(pid_t process) {
    struct task_status status;
    return read_status(process, &status) ? status.own_id : process;
}

/* The path is cut at a newline, so that it fits on a line of the report. */
void read_program(pid_t process, char program[PATH_MAX]) {
    char link[64];
    snprintf(link, sizeof link, "/proc/%d/exe", process);
    ssize_t length = readlink(link, program, PATH_MAX - 1);
    program[length > 0 ? length : 0] = '\0';
    program[strcspn(program, "\n")] = '\0';
}

/* The mark of the exec that a process stems from, as witness.c defines it, or 0 if unreadable. */
uint64_t exec_mark(pid_t process) {
    Elf64_auxv_t entries[64];
    ssize_t length = read_file(process, "auxv", entries, sizeof entries);
    for (ssize_t i = 0; i < length / (ssize_t)sizeof *entries; i++)
        if (entries[i].a_type == AT_RANDOM)
            return entries[i].a_un.a_val;
    return 0;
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

/* A thread that the tracer has stopped would be running, and so counts. */
int list_runners(pid_t process, struct runner *runners, int most, int among) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task", process);
    DIR *folder = opendir(path);
    if (!folder)
        return 0;
    int count = 0;
    struct task_stat stat;
    while (count < most && among-- > 0) {
        pid_t task = next_task(folder);
        if (!task)
            break;
        if (read_stat(process, task, &stat) && (stat.state == 'R' || stat.state == 't'))
            runners[count++] = (struct runner){process, task, stat.cpu};
    }
    closedir(folder);
    return count;
}

bool is_stopped(struct runner runner) {
    struct task_stat stat;
    return read_stat(runner.process, runner.thread, &stat) && stat.state == 'T';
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
