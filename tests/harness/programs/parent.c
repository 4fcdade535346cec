/* parent WAY PROGRAM starts a program, ignores how it ends, and succeeds. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    const char *way = argv[1], *program = argv[2];
    /* NOLINTBEGIN(bugprone-command-processor) */
    if (strcmp(way, "system") == 0)
        return system(program) == -1;
    if (strcmp(way, "popen") == 0) {
        FILE *output = popen(program, "r");
        return !output || pclose(output) == -1;
    }
    /* NOLINTEND(bugprone-command-processor) */
    if (strcmp(way, "unheeding") == 0)
        signal(SIGCHLD, SIG_IGN);
    pid_t child = fork();
    if (child == 0)
        _exit(execl(program, program, (char *)NULL));
    siginfo_t info;
    if (strcmp(way, "waitid") == 0)
        return waitid(P_PID, (id_t)child, &info, WEXITED);
    if (strcmp(way, "orphaning") == 0)
        return waitid(P_PID, (id_t)child, &info, WEXITED | WNOWAIT);
    wait(NULL);
    return 0;
}
