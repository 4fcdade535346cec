/* opener deep|plain LIBRARY opens a library, calls its main if it was found, and closes it. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    void *library = dlopen(argv[2], RTLD_NOW | (strcmp(argv[1], "deep") == 0 ? RTLD_DEEPBIND : 0));
    puts(library ? "found" : "absent");
    if (!library)
        return 0;
    int (*run)(void) = (int (*)(void))dlsym(library, "main");
    int status = run ? run() : 0;
    dlclose(library);
    return status;
}
