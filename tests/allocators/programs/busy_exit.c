/* `busy_exit return|handler` exits while its threads allocate, resize and free, either from main or
 * from a signal handler that has interrupted the same work. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BLOCKS = 64 };

static void *work(void *start) {
    unsigned seed = (unsigned)(size_t)start;
    char *blocks[BLOCKS] = {0};
    size_t sizes[BLOCKS] = {0};
    for (;;) {
        int i = rand_r(&seed) % BLOCKS;
        if (rand_r(&seed) % 4 == 0 || blocks[i] == NULL) {
            free(blocks[i]);
            blocks[i] = NULL;
            sizes[i] = 10 + (size_t)rand_r(&seed) % (16UL << i % 19);
        }
        size_t size = sizes[i] + (size_t)rand_r(&seed) % 8;
        char *resized = realloc(blocks[i], size);
        blocks[i] = memset(resized, 1, size < 100 ? size : 100);
    }
    return NULL;
}

static void leave(int number) {
    exit(number - SIGALRM); // NOLINT(bugprone-signal-handler): many real programs do this
}

int main(int count, char **arguments) {
    size_t page = (size_t)getpagesize();
    static void *protected;
    protected = aligned_alloc(page, 100 * page + 1);
    mprotect(protected, 101 * page, PROT_NONE); /* This covers the canary too. */
    pthread_t thread;
    for (size_t i = 1; i <= 3; i++) {
        pthread_create(&thread, NULL, work, (void *)i);
    }
    if (count > 1 && strcmp(arguments[1], "handler") == 0) {
        signal(SIGALRM, leave);
        ualarm(30000, 0);
        work(NULL);
    }
    usleep(30000);
}
