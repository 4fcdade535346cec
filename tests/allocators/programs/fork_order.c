/* Forks while another thread is in a libc function that allocates under a lock that fork needs. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_bool forking, finished;

static void announce(void) {
    forking = 1;
}

/* glibc allocates once it has more than 48 handlers. */
static void *register_handlers(void *unused) {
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

/* popen allocates an action to close each stream that is already open. */
static void *open_pipes(void *unused) {
    FILE *first = start_shell();
    while (!finished) {
        if (WEXITSTATUS(pclose(start_shell())) != 3) {
            _exit(1);
        }
    }
    pclose(first);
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

/* The arguments are atfork or popen, and the number of forks. */
int main(int argc, char **argv) {
    if (argc != 3) {
        return 2;
    }
    pthread_t thread;
    pthread_atfork(announce, NULL, NULL);
    pthread_create(&thread, NULL, strcmp(argv[1], "popen") ? register_handlers : open_pipes, NULL);
    for (long forks = strtol(argv[2], NULL, 10); forks > 0; forks--) {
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
    }
    finished = 1;
    pthread_join(thread, NULL);
    use_streams_in_two_threads();
    return 0;
}
