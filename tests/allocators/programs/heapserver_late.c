/* A library that leaves a double free in a queue as the program exits: that of a thread which is
 * still running, or of a destructor that runs after the allocator's. It prints the address.
 * It also makes SIGTERM call exit, as many programs do. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static sem_t queued;

static void free_twice(void) {
    for (int i = 0; i < 2000; i++) { /* until frees travel in bulk */
        free(malloc(40));
    }
    void *volatile block = malloc(40);
    dprintf(STDOUT_FILENO, "%p\n", block);
    free(malloc(10000)); /* empties the queue */
    free(block);
    free(block);
}

static void *free_twice_and_stay(void *unused) {
    free_twice();
    sem_post(&queued);
    pause();
    return unused;
}

static int asked_for(const char *where) {
    const char *asked = getenv("LATE_DOUBLE_FREE");
    return asked != NULL && strcmp(asked, where) == 0;
}

__attribute__((constructor)) static void before_main(void) {
    pthread_t thread;
    signal(SIGTERM, exit); /* NOLINT(bugprone-signal-handler) */
    sem_init(&queued, 0, 0);
    if (asked_for("thread") && pthread_create(&thread, NULL, free_twice_and_stay, NULL) == 0) {
        sem_wait(&queued);
    }
}

__attribute__((destructor)) static void after_main(void) {
    if (asked_for("destructor")) {
        free_twice();
    }
}
