/* Type confusion detection, the paper's section 3.3. Each object is tagged with its type when it is
 * made, and a downcast checks the tag. The check is the same for the heap, a global and the stack.
 *
 *     type_tags                      casts correctly
 *     type_tags heap|global|stack    casts a square there to a circle, and is stopped */
#include <metalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum { UNTAGGED, SQUARE, CIRCLE } type;
static const char *const type_names[] = {"untagged object", "square", "circle"};

typedef struct {
    const char *name;
} shape;

/* The base is not the first member, so a `shape *` is an interior pointer. */
typedef struct {
    double side;
    shape base;
} square;

typedef struct {
    double centre[2], radius;
    shape base;
} circle;

static void tag(const void *object, type as) {
    if (!metalloc_set(object, as)) {
        fprintf(stderr, "%p is not tracked: build with the pass, and leave tracking on\n", object);
        exit(2);
    }
}

static void *checked_cast(shape *base, type wanted, size_t base_offset) {
    type found = (type)metalloc_get(base);
    if (found != wanted) {
        fprintf(stderr, "bad cast of the %s %s to a %s\n", base->name, type_names[found],
                type_names[wanted]);
        abort();
    }
    return (void *)((uintptr_t)base - base_offset);
}

#define DOWNCAST(pointer, to, its_tag) ((to *)checked_cast(pointer, its_tag, offsetof(to, base)))

static square in_global = {2, {"global"}};

int main(int argc, char **argv) {
    square on_stack = {3, {"stack"}};
    square *on_heap = malloc(sizeof *on_heap);
    if (on_heap == NULL) {
        return 1;
    }
    *on_heap = (square){1, {"heap"}};

    square *const squares[] = {on_heap, &in_global, &on_stack};
    for (size_t i = 0; i < 3; i++) {
        tag(squares[i], SQUARE);
        shape *some = &squares[i]->base;
        if (argc > 1 && strcmp(argv[1], some->name) == 0) {
            printf("radius %g\n", DOWNCAST(some, circle, CIRCLE)->radius);
        }
        printf("%s square of side %g\n", some->name, DOWNCAST(some, square, SQUARE)->side);
    }
    free(on_heap);
    return 0;
}
