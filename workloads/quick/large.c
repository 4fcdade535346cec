/* Large blocks, as in image or array processing: buffers of 64 KiB to 8 MiB are replaced, zeroed
 * and resized, and every byte is written. The cost is system calls and page faults, so it shows
 * whether an allocator reuses large blocks or maps each one afresh. */
#include "workload.h"

enum { LIVE_BUFFERS = 16, SMALLEST = 64 * 1024, DOUBLINGS = 7, STEPS_PER_SCALE = 4 };

static void require_zero(const unsigned char *bytes, size_t size) {
    if (bytes[0] != 0 || memcmp(bytes, bytes + 1, size - 1) != 0)
        fail("calloc returned a %zu-byte block that is not all zero", size);
}

static uint64_t large(Worker *worker) {
    uint64_t *random = &worker->random;
    Block buffers[LIVE_BUFFERS] = {0};
    uint64_t checksum = 0;

    for (uint64_t step = 0; step < worker->arguments.scale * STEPS_PER_SCALE; step++) {
        Block *buffer = &buffers[random_below(random, LIVE_BUFFERS)];
        /* Sizes are whole words, so that a shrunken block is a prefix of what fill wrote. */
        size_t size = random_size(random, SMALLEST, DOUBLINGS) & ~(size_t)7;
        size_t action = random_below(random, 4);
        if (action == 0 && buffer->bytes) {
            buffer->bytes = reallocate(buffer->bytes, size);
            size_t kept = size < buffer->size ? size : buffer->size;
            checksum += verify(buffer->bytes, kept, buffer->tag);
        } else if (action == 1) {
            checksum += drop_block(buffer);
            buffer->bytes = allocate_zeroed(size, 1);
            require_zero(buffer->bytes, size);
        } else {
            checksum += drop_block(buffer);
            buffer->bytes = allocate(size);
        }
        buffer->size = size;
        buffer->tag = next_random(random);
        fill(buffer->bytes, size, buffer->tag);
    }

    for (size_t i = 0; i < LIVE_BUFFERS; i++)
        checksum += drop_block(&buffers[i]);
    return checksum;
}

int main(int argc, char **argv) {
    return report("large", run_workers(parse_arguments(argc, argv), large, NULL));
}
