/* Prints its two arguments, its input and a variable. It goes wrong if SPOIL is set. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 3 || (strcmp(argv[1], "after") == 0 && access("first.out", R_OK) != 0))
        return 1;
    char *input = calloc(64, 1);
    const char *tuning = getenv("SPOIL") ? "spoilt" : getenv("TUNING");
    int length = (int)fread(input, 1, 63, stdin);
    printf("%s %s [%.*s] %s\n", argv[1], argv[2], length, input, tuning ? tuning : "");
    free(input);
    return 0;
}
