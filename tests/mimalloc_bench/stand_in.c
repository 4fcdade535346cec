/* Stands in for each program of a mimalloc-bench tree, by the name that it is given. It appends its
 * arguments to the file STAND_IN_LOG, and prints in that program's format. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const outputs[][2] = {
    {"cfrac", "15 = 3 * 5"},
    {"barnes", "COMPUTETIME   =            5"},
    {"larson", "Throughput =  2500 operations per second, relative time: 39.668s.\nDone"},
    {"larson-sized", "Throughput = 26000000 operations per second, relative time: 38.461s.\nDone"},
    {"xmalloc-test", "rtime: 5.596, free/sec: 17.871 M"},
    {"glibc-thread", "5667 iterations"},
    {"rptest", "crt 2 threads 500 loops 100 ops: ........1415 memory ops/CPU second (8MiB peak)"},
    {"alloc-test", "2 threads made 300 alloc/dealloc operations in 980 ms"},
    {"db_bench", "fillrandom   :       2.5 micros/op"},
};

static void touch(const char *path) {
    FILE *file = fopen(path, "w");
    if (!file)
        exit(3);
    fputs("made\n", file);
    fclose(file);
}

int main(int argc, char **argv) {
    const char *name = strrchr(argv[0], '/') + 1;
    const char *path = getenv("STAND_IN_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (!log)
        return 2;
    fputs(name, log);
    for (int i = 1; i < argc; i++)
        fprintf(log, " %s", argv[i]);
    char input[64];
    if (fgets(input, sizeof input, stdin))
        fprintf(log, " < %s", input);
    fputc('\n', log);
    fclose(log);

    if (getenv("STAND_IN_SILENT"))
        return 0;
    if (strcmp(name, "rptest") == 0)
        touch("benchmark-random.txt");
    if (strncmp(name, "lean", 4) == 0)
        touch("new.olean");
    if (strncmp(name, "sgcc", 4) == 0)
        touch(argv[argc - 1]);
    for (size_t i = 0; i < sizeof outputs / sizeof *outputs; i++)
        if (strcmp(name, outputs[i][0]) == 0)
            puts(outputs[i][1]);
    return 0;
}
