/* Shows a frame as its function, file and line, if ALLOCBENCH_ADDR2LINE names that program. */
#include "core.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *addr2line;

void ab_symbols_init(void) {
    addr2line = ab_environment("ALLOCBENCH_ADDR2LINE");
}

/* fork would take the allocator's locks, and posix_spawn would allocate to redirect the output. The
 * helper gets no variables, and so runs without the preload. */
static pid_t start_helper(char *const *arguments, int output) {
    // NOLINTBEGIN(*.Vfork,*.vfork,bugprone-unsafe-functions)
    pid_t helper = vfork();
    if (helper == 0) {
        dup2(output, STDOUT_FILENO);
        close(STDERR_FILENO);
        execve(arguments[0], arguments, (char *const[]){NULL});
        _exit(1);
    }
    // NOLINTEND(*.Vfork,*.vfork,bugprone-unsafe-functions)
    return helper;
}

/* Stores the start of the helper's output as a string. No signal handler may run in the helper
 * while it shares this process's memory. */
static void ask(char *const *arguments, char *answer, size_t capacity) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return;
    }
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t helper = start_helper(arguments, ends[1]);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    close(ends[1]);
    for (ssize_t got; (got = read(ends[0], answer, capacity - 1)) > 0; capacity -= (size_t)got) {
        answer += got;
    }
    close(ends[0]);
    if (helper > 0) {
        waitpid(helper, NULL, 0);
    }
}

void ab_symbols_print(const char *module, uintptr_t offset) {
    if (addr2line == NULL || *addr2line == '\0') {
        return;
    }
    AB_KEEP_ERRNO;
    ab_line address = {0};
    ab_line_add_number(&address, offset, 16);
    char answer[2048] = "";
    ask((char *const[]){(char *)addr2line, "-Cfipe", (char *)module, address.text, NULL}, answer,
        sizeof answer);
    /* There is a line for the function, and one for each that it was inlined into. */
    for (const char *text = answer; *text != '\0' && *text != '?'; text += strspn(text, "\n ")) {
        size_t length = strcspn(text, "\n");
        const char *no_file = memmem(text, length, " at ??", strlen(" at ??"));
        ab_line line = {0};
        ab_line_add(&line, "      ");
        ab_line_add_bytes(&line, text, no_file != NULL ? (size_t)(no_file - text) : length);
        ab_line_write(&line, STDERR_FILENO);
        text += length;
    }
}
