/* The processes of the workload's tree, followed without tracing, and cheaply enough to be stopped
 * and continued a hundred times a second. */
#include "launch.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIST(type)                                                                                 \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }
#define APPEND(list, ...)                                                                          \
    ((list).items = grown((list).items, (list).count, &(list).capacity, sizeof *(list).items),     \
     (list).items[(list).count++] = (__VA_ARGS__))

/* An id may be reused, so a member is also known by its start time, and an entry of /proc by its
 * inode. */
struct member {
    pid_t id;
    uint64_t started;
};
struct entry {
    pid_t id;
    ino_t inode;
};
struct group {
    pid_t id;
    int fuse[2];
};

static LIST(struct member) members;
static LIST(struct group) groups;
static LIST(struct entry) listings[2]; /* /proc as it was last seen, and the time before */

static void *grown(void *items, size_t count, size_t *capacity, size_t size) {
    if (count < *capacity)
        return items;
    *capacity = 2 * count + 16;
    void *moved = realloc(items, *capacity * size);
    if (!moved)
        fail("realloc");
    return moved;
}

static bool is_alive(struct member member, struct task_stat *stat) {
    return read_stat(member.id, member.id, stat) && stat->started == member.started;
}

static bool descends_from_us(pid_t process) {
    struct task_stat stat;
    for (pid_t ancestor = process; ancestor > 1;) {
        /* If an ancestor has just ended, the line has changed, and starts at the process again. */
        bool found = read_stat(ancestor, ancestor, &stat) ||
                     (ancestor != process && read_stat(process, process, &stat) &&
                      stat.parent != ancestor && kill(ancestor, 0) != 0 && errno == ESRCH);
        if (!found)
            return false;
        ancestor = stat.parent;
        if (ancestor == getpid())
            return true;
    }
    return false;
}

static bool add_if_ours(pid_t process) {
    struct task_stat stat;
    for (size_t i = 0; i < members.count; i++)
        if (members.items[i].id == process)
            return false;
    if (!descends_from_us(process) || !read_stat(process, process, &stat))
        return false;
    APPEND(members, (struct member){process, stat.started});
    return true;
}

static void forget_the_dead(void) {
    struct task_stat stat;
    for (size_t i = members.count; i-- > 0;)
        if (!is_alive(members.items[i], &stat))
            members.items[i] = members.items[--members.count];
}

/* /proc lists processes in the order of their ids, so two listings are compared in one pass. */
bool members_discover(void) {
    static int latest;
    __auto_type before = &listings[latest];
    __auto_type now = &listings[latest ^= 1];
    DIR *folder = opendir("/proc");
    if (!folder)
        fail("/proc");
    forget_the_dead();
    now->count = 0;
    bool found = false;
    size_t old = 0;
    for (struct dirent *name; (name = readdir(folder));) {
        struct entry entry = {(pid_t)strtol(name->d_name, NULL, 10), name->d_ino};
        if (entry.id <= 0)
            continue;
        APPEND(*now, entry);
        while (old < before->count && before->items[old].id < entry.id)
            old++;
        if (old == before->count || before->items[old].id != entry.id ||
            before->items[old].inode != entry.inode)
            found |= add_if_ours(entry.id);
    }
    closedir(folder);
    return found;
}

bool members_running(void) {
    struct runner runner;
    for (size_t i = 0; i < members.count; i++)
        if (list_runners(members.items[i].id, &runner, 1, INT_MAX))
            return true;
    return false;
}

int members_list_runners(struct runner runners[MOST_THREADS]) {
    int count = 0;
    for (size_t i = 0; i < members.count && i < MOST_THREADS; i++)
        count +=
            list_runners(members.items[i].id, runners + count, MOST_THREADS - count, MOST_THREADS);
    return count;
}

/* Were the launcher killed, nobody would be left to continue a stopped group. So each group gets a
 * pipe that the launcher alone holds. When either end closes, the kernel signals the owner of the
 * other end, and the signal that we ask for is SIGKILL. */
static void fit_fuse(pid_t id) {
    for (size_t i = 0; i < groups.count; i++)
        if (groups.items[i].id == id)
            return;
    struct group group = {.id = id};
    if (pipe2(group.fuse, O_CLOEXEC) != 0)
        fail("pipe");
    for (int end = 0; end < 2; end++) {
        fcntl(group.fuse[end], F_SETOWN, -id);
        fcntl(group.fuse[end], F_SETSIG, SIGKILL);
        fcntl(group.fuse[end], F_SETFL, O_ASYNC);
    }
    APPEND(groups, group);
}

static void drop_empty_groups(void) {
    for (size_t i = groups.count; i-- > 0;) {
        if (kill(-groups.items[i].id, 0) != 0 && errno == ESRCH) {
            close(groups.items[i].fuse[0]);
            close(groups.items[i].fuse[1]);
            groups.items[i] = groups.items[--groups.count];
        }
    }
}

/* A signal to a process group also reaches a child that is being forked at that moment. */
void members_signal(int number) {
    struct task_stat stat;
    pid_t previous = 0;
    for (size_t i = 0; i < members.count; i++) {
        if (!is_alive(members.items[i], &stat) || stat.group == previous || stat.group <= 1 ||
            stat.group == getpgrp())
            continue;
        fit_fuse(stat.group);
        kill(-stat.group, number);
        previous = stat.group;
    }
    drop_empty_groups();
}
