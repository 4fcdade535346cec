/* Globals of a library that is opened with dlopen. */
char exported[100];
static char internal[20000];

char *internal_address(void) {
    return internal;
}
