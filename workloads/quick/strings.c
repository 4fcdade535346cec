/* Strings and realloc, as in text processing: words are duplicated, lines grow by exactly one word
 * at a time, documents grow geometrically and are then trimmed, and a few recent ones stay alive.
 * Sizes are odd, and most calls are to realloc. */
#include "workload.h"

enum { VOCABULARY = 4096, MAX_WORD = 24, KEPT_DOCUMENTS = 64, DOCUMENTS_PER_SCALE = 30 };

typedef struct {
    char *text;
    size_t length;
    size_t capacity;
    uint64_t sum; /* of the bytes appended, taken before they passed through realloc */
} Text;

typedef struct {
    char text[MAX_WORD + 2];
    size_t length;
    uint64_t sum;
} Word;

static uint64_t byte_sum(const char *text, size_t length) {
    uint64_t sum = 0;
    for (size_t i = 0; i < length; i++)
        sum += (unsigned char)text[i];
    return sum;
}

static void reserve(Text *text, size_t capacity) {
    text->text = reallocate(text->text, capacity);
    text->capacity = capacity;
}

static void append(Text *text, const char *piece, size_t length, uint64_t sum) {
    memcpy(text->text + text->length, piece, length + 1);
    text->length += length;
    text->sum += sum;
}

static Text make_line(uint64_t *random, const Word *words) {
    Text line = {0};
    size_t count = 1 + random_below(random, 20);
    do {
        const Word *word = &words[random_below(random, VOCABULARY)];
        char *token = checked(strdup(word->text), word->length + 1);
        reserve(&line, line.length + word->length + 1);
        append(&line, token, word->length, word->sum);
        free(token);
    } while (--count > 0);
    return line;
}

static Text make_document(uint64_t *random, const Word *words) {
    Text document = {0};
    reserve(&document, 16);
    for (size_t lines = random_size(random, 4, 8); lines > 0; lines--) {
        Text line = make_line(random, words);
        size_t needed = document.length + line.length + 1;
        if (needed > document.capacity)
            reserve(&document, needed + needed / 2);
        append(&document, line.text, line.length, line.sum);
        free(line.text);
    }
    reserve(&document, document.length + 1);
    return document;
}

static uint64_t drop_document(Text *document) {
    if (!document->text)
        return 0;
    uint64_t sum = byte_sum(document->text, document->length);
    if (sum != document->sum || strlen(document->text) != document->length)
        fail("the %zu-byte string at %p no longer holds what was written to it", document->length,
             (void *)document->text);
    free(document->text);
    return mix(sum);
}

static uint64_t strings(Worker *worker) {
    Text kept[KEPT_DOCUMENTS] = {0};
    uint64_t checksum = 0;
    for (uint64_t i = 0; i < worker->arguments.scale * DOCUMENTS_PER_SCALE; i++) {
        Text *slot = &kept[random_below(&worker->random, KEPT_DOCUMENTS)];
        checksum += drop_document(slot);
        *slot = make_document(&worker->random, worker->shared);
    }
    for (size_t i = 0; i < KEPT_DOCUMENTS; i++)
        checksum += drop_document(&kept[i]);
    return checksum;
}

int main(int argc, char **argv) {
    static Word words[VOCABULARY];
    uint64_t random = 0;
    for (Word *word = words; word < words + VOCABULARY; word++) {
        for (size_t letters = random_size(&random, MAX_WORD / 8, 3); letters > 0; letters--)
            word->text[word->length++] = (char)('a' + random_below(&random, 26));
        word->text[word->length++] = ' ';
        word->sum = byte_sum(word->text, word->length);
    }
    return report("strings", run_workers(parse_arguments(argc, argv), strings, words));
}
