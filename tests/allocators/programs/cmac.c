/* cmac auto|portable KEY MESSAGE, in hexadecimal: prints the path taken and the MAC. */
#include "toolkit/cmac.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t from_hex(const char *text, unsigned char *bytes, size_t capacity) {
    size_t count = 0;
    for (; text[0] != '\0' && count < capacity; text += 2) {
        bytes[count++] = (unsigned char)strtoul((char[]){text[0], text[1], '\0'}, NULL, 16);
    }
    return count;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        return 2;
    }
    ab_block secret = {0, 0};
    unsigned char message[64] = {0};
    from_hex(argv[2], (unsigned char *)&secret, sizeof secret);
    size_t size = from_hex(argv[3], message, sizeof message);

    ab_cmac_key key;
    ab_cmac_init(&key, secret, strcmp(argv[1], "auto") == 0);
    ab_block mac = ab_cmac(&key, message, size);
    printf("%s ", key.hardware ? "hardware" : "portable");
    for (size_t i = 0; i < sizeof mac; i++) {
        printf("%02x", ((unsigned char *)&mac)[i]);
    }
    return 0;
}
