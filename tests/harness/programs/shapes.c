/* Workloads whose true memory and CPU time are known: shapes NAME. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB ((size_t)1024 * 1024)

static char *map(size_t size, int flags, int fd) {
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (memory == MAP_FAILED)
        exit(3);
    madvise(memory, size, MADV_NOHUGEPAGE);
    return memory;
}

static char *touch(size_t size) {
    return memset(map(size, MAP_PRIVATE | MAP_ANONYMOUS, -1), 1, size);
}

static int memory_file(size_t size) {
    int fd = memfd_create("shape", 0);
    if (fd < 0 || ftruncate(fd, (off_t)size) != 0)
        exit(3);
    return fd;
}

static void spike(void) {
    munmap(touch(64 * MIB), 64 * MIB);
    usleep(50000);
}

static void aliases(void) {
    int fd = memory_file(16 * MIB);
    for (int i = 0; i < 64; i++)
        memset(map(16 * MIB, MAP_SHARED, fd), i, 16 * MIB);
}

/* The file's pages are in no page table, and its descriptor is closed, when the peak comes. */
static void revoked(void) {
    int fd = memory_file(32 * MIB);
    char *view = map(32 * MIB, MAP_SHARED, fd);
    close(fd);
    memset(view, 1, 32 * MIB);
    madvise(view, 32 * MIB, MADV_DONTNEED);
    touch(32 * MIB);
}

/* The file is gone before the second block is touched. */
static void closed(void) {
    int fd = memory_file(32 * MIB);
    munmap(memset(map(32 * MIB, MAP_SHARED, fd), 1, 32 * MIB), 32 * MIB);
    close(fd);
    touch(32 * MIB);
}

/* Only 4 MiB of these 64 are in a page table at any time. */
static void window(void) {
    char *memory = map(64 * MIB, MAP_SHARED | MAP_ANONYMOUS, -1);
    for (size_t at = 0; at < 64 * MIB; at += 4 * MIB)
        madvise(memset(memory + at, 1, 4 * MIB), 4 * MIB, MADV_DONTNEED);
}

/* Each part is really freed before the next is used. */
static void holes(void) {
    char *memory = map(64 * MIB, MAP_SHARED | MAP_ANONYMOUS, -1);
    for (size_t at = 0; at < 64 * MIB; at += 16 * MIB)
        madvise(memset(memory + at, 1, 16 * MIB), 16 * MIB, MADV_REMOVE);
}

/* Children fill shared memory that their parent keeps, but never touches. */
static void inherited(void) {
    char *memory = map(64 * MIB, MAP_SHARED | MAP_ANONYMOUS, -1);
    for (size_t at = 0; at < 64 * MIB; at += 8 * MIB) {
        if (fork() == 0)
            _exit(memset(memory + at, 1, 8 * MIB) == NULL);
        wait(NULL);
    }
}

/* Files in /dev/shm that are never mapped, and are closed at once. They are gone by the end. */
static void named(void) {
    static char block[MIB / 4];
    char paths[128][64];
    for (int i = 0; i < 128; i++) {
        snprintf(paths[i], sizeof paths[i], "/dev/shm/shapes-%d-%d", getpid(), i);
        int fd = open(paths[i], O_WRONLY | O_CREAT | O_EXCL, 0600);
        if (write(fd, block, sizeof block) != sizeof block || close(fd) != 0)
            exit(3);
    }
    munmap(touch(16 * MIB), 16 * MIB);
    for (int i = 0; i < 128; i++)
        unlink(paths[i]);
    touch(24 * MIB);
}

static void reserved(void) {
    char *space = map(MIB * 1024 * 64, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    memset(space, 1, 8 * MIB);
}

/* One page in every 2 MiB: with 4 KiB pages, the page tables weigh as much as the data. */
static void sparse(void) {
    char *space = map(MIB * 2 * 4096, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    for (size_t i = 0; i < 4096; i++)
        space[i * 2 * MIB] = 1;
}

static void workers(void) {
    touch(32 * MIB);
    for (int i = 0; i < 4; i++) {
        if (fork() == 0) {
            usleep(50000);
            _exit(0);
        }
    }
    while (wait(NULL) > 0)
        continue;
}

static void spawns(void) {
    touch(32 * MIB);
    char *argv[] = {"true", NULL};
    for (int i = 0; i < 20; i++) {
        pid_t child;
        if (posix_spawnp(&child, argv[0], NULL, NULL, argv, environ) != 0)
            exit(3);
        waitpid(child, NULL, 0);
    }
}

/* A daemon that holds 48 MiB, burns 0.3 s of CPU, and would live on for ever. */
static void helper(void) {
    int ready[2];
    pid_t pid = 0;
    if (pipe(ready) != 0)
        exit(3);
    if (fork() == 0) {
        if (setsid() < 0 || fork() != 0)
            _exit(0);
        touch(48 * MIB);
        while (clock() < CLOCKS_PER_SEC * 3 / 10)
            continue;
        pid = getpid();
        if (write(ready[1], &pid, sizeof pid) > 0)
            pause();
        _exit(0);
    }
    if (read(ready[0], &pid, sizeof pid) > 0)
        printf("%d\n", pid);
}

static void *late_spike(void *main_thread) {
    pthread_join(*(pthread_t *)main_thread, NULL);
    spike();
    return NULL;
}

static void headless(void) {
    static pthread_t main_thread, other;
    main_thread = pthread_self();
    pthread_create(&other, NULL, late_spike, &main_thread);
    pthread_exit(NULL);
}

static void *own_id(void *id) {
    *(pid_t *)id = gettid();
    return NULL;
}

/* Fails if a joined thread's id stays in use for as long as the launcher does not run. */
static void joined(void) {
    for (int i = 0; i < 200; i++) {
        pid_t id;
        pthread_t thread;
        pthread_create(&thread, NULL, own_id, &id);
        pthread_join(thread, NULL);
        kill(getppid(), SIGSTOP);
        int patience = 20000;
        while (patience > 0 && tgkill(getpid(), id, 0) == 0) {
            usleep(1000);
            patience--;
        }
        kill(getppid(), SIGCONT);
        if (patience == 0)
            exit(4);
    }
}

static void brief(void) {
    touch(4 * MIB);
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*run)(void);
    } shapes[] = {
        {"spike", spike},       {"aliases", aliases},   {"revoked", revoked},
        {"closed", closed},     {"reserved", reserved}, {"sparse", sparse},
        {"workers", workers},   {"spawns", spawns},     {"helper", helper},
        {"headless", headless}, {"brief", brief},       {"joined", joined},
        {"window", window},     {"holes", holes},       {"inherited", inherited},
        {"named", named},
    };
    for (size_t i = 0; argc == 2 && i < sizeof shapes / sizeof *shapes; i++) {
        if (strcmp(argv[1], shapes[i].name) == 0) {
            shapes[i].run();
            return 0;
        }
    }
    return 2;
}
