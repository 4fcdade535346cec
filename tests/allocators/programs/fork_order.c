/* Forks while another thread is in a libc function that allocates under a lock that fork needs. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_bool may_fork, forking;
static _Thread_local _Bool slow_realloc;

static void announce(void) {
    forking = 1;
}

/* glibc allocates once it has more than 48 handlers. */
static void *register_handlers(void *unused) {
    may_fork = 1;
    while (!forking) {
        usleep(1000);
    }
    usleep(20000);
    for (int i = 0; i < 200; i++) {
        pthread_atfork(announce, NULL, NULL);
    }
    return unused;
}

static FILE *opened(FILE *stream) {
    if (stream == NULL) {
        _exit(1);
    }
    return stream;
}

static FILE *start_shell(void) {
    return opened(popen("exit 3", "r")); // NOLINT(bugprone-command-processor)
}

void *__libc_realloc(void *block, size_t size);

/* Inside popen, this waits until the main thread has had time to enter fork. */
void *realloc(void *block, size_t size) {
    if (block != NULL && slow_realloc) {
        may_fork = 1;
        usleep(200000);
    }
    return __libc_realloc(block, size);
}

/* popen adds an action to close each stream that is open, and enlarges its list after eight. */
static void *open_pipes(void *unused) {
    FILE *streams[10];
    slow_realloc = 1;
    for (size_t i = 0; i < 10; i++) {
        streams[i] = start_shell();
    }
    may_fork = 1;
    for (size_t i = 0; i < 10; i++) {
        if (WEXITSTATUS(pclose(streams[i])) != 3) {
            _exit(1);
        }
    }
    return unused;
}

static void *use_streams(void *unused) {
    fclose(opened(fopen("/dev/null", "r")));
    return unused;
}

/* A new thread can open a stream only if the list of streams was left unlocked. */
static void use_streams_in_two_threads(void) {
    pthread_t thread;
    use_streams(NULL);
    pthread_create(&thread, NULL, use_streams, NULL);
    pthread_join(thread, NULL);
}

/* The argument is atfork or popen. */
int main(int argc, char **argv) {
    if (argc != 2) {
        return 2;
    }
    pthread_t thread;
    pthread_atfork(announce, NULL, NULL);
    pthread_create(&thread, NULL, strcmp(argv[1], "popen") ? register_handlers : open_pipes, NULL);
    while (!may_fork) {
        usleep(1000);
    }
    pid_t child = fork();
    if (child == 0) {
        alarm(30);
        use_streams_in_two_threads();
        _exit(0);
    }
    int status;
    if (waitpid(child, &status, 0) != child || status != 0) {
        return 1;
    }
    pthread_join(thread, NULL);
    use_streams_in_two_threads();
    return 0;
}
