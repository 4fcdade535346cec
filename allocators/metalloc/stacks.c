/* The secondary stacks, on which code that is built with the pass keeps its exposed objects.
 *
 * A thread has two: one with an alignment class of 64 bytes, and one with 4096. Both grow upwards.
 * A mark holds their two heights in one word. A push raises the mark before it writes anything, so
 * a signal handler can use the stacks too. The push also writes the object's entries, which stay
 * until a later push overwrites them.
 *
 * A stack starts inaccessible and is opened as it grows. Its unused part is thus a guard, counts
 * against no limit on data, and stays out of core files. */
#include "stacks.h"

#include "toolkit/unchecked.h"

#include <errno.h>
#include <sys/mman.h>

#define SMALL_LOG2 6
#define LARGEST_ON_SMALL_STACK 2048
#define HEIGHT_BITS 32
/* A stack is opened in multiples of this, and trimming leaves this much of it resident. */
#define STEP_BYTES ((size_t)64 << 10)

enum { SMALL, LARGE };

AB_COUNTER(secondary_stack_pairs);

static _Thread_local volatile uint64_t mark __attribute__((tls_model("initial-exec")));

static unsigned log2_of(unsigned which) {
    return which == SMALL ? SMALL_LOG2 : METALLOC_PAGE_LOG2;
}

static size_t capacity(void) {
    return ab_options.stack_mib << 20;
}

static size_t height_of(unsigned which) {
    return (uint32_t)(mark >> which * HEIGHT_BITS);
}

/* Each of these gives the bytes of metadata for the first `height` bytes of a stack. */
static size_t entry_bytes(unsigned which, size_t height) {
    size_t granules = ab_options.tracking ? height >> log2_of(which) : 0;
    return ab_round_up(granules * wide_stride(), ab_page_size);
}

static size_t node_bytes(unsigned which, size_t height) {
    return ab_round_up((height >> log2_of(which)) * node_stride(), ab_page_size);
}

/* One reservation holds the nodes, the entries, and then the stack between two guard pages. */
static bool reserve(secondary_stack *stack, unsigned which) {
    size_t nodes = node_bytes(which, capacity()), head = nodes + entry_bytes(which, capacity());
    char *mapping = mmap(NULL, head + capacity() + 2 * ab_page_size, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) {
        return false;
    }
    stack->nodes = mapping;
    stack->entries = (unsigned char *)mapping + nodes;
    char *base = mapping + head + ab_page_size;
    if (ab_options.tracking && !table_cover((uintptr_t)base, capacity())) {
        return false;
    }
    stack->base = base;
    return true;
}

/* The stacks pass to a later thread with the rest of the state. */
AB_SLOW static thread_state *open_stacks(void) {
    thread_state *thread = table_ready() ? this_thread() : NULL;
    if (thread != NULL && thread->stacks[LARGE].base != NULL) {
        return thread;
    }
    if (thread == NULL || !reserve(&thread->stacks[SMALL], SMALL) ||
        !reserve(&thread->stacks[LARGE], LARGE)) {
        ab_fail("no memory for a thread's secondary stacks; lower the option stack_mib");
    }
    ab_count(&secondary_stack_pairs, 1);
    return thread;
}

static bool make_writable(void *start, size_t size) {
    return size == 0 || mprotect(start, size, PROT_READ | PROT_WRITE) == 0;
}

/* Opens a stack to beyond `height`. A signal handler may interrupt this and do the same, which is
 * harmless because every step can be repeated. */
AB_SLOW static void grow(secondary_stack *stack, unsigned which, size_t height) {
    if (height > capacity()) {
        ab_fail("a secondary stack is full; raise the option stack_mib");
    }
    int kept_errno = errno;
    size_t usable = ab_round_up(height + height / 4, STEP_BYTES);
    usable = usable < capacity() ? usable : capacity();
    if (!make_writable(stack->base, usable) ||
        !make_writable(stack->entries, entry_bytes(which, usable)) ||
        !make_writable(stack->nodes, node_bytes(which, usable))) {
        ab_fail("no memory for a secondary stack to grow; raise the limit on data (ulimit -d)");
    }
    /* A page of the large stack enters the table when an object is pushed on it. */
    for (size_t at = stack->usable; ab_options.tracking && which == SMALL && at < usable;
         at += PAGE) {
        const unsigned char *entries = stack->entries + (at >> SMALL_LOG2) * wide_stride();
        table_store((uintptr_t)stack->base + at, page_word(entries, wide_stride(), SMALL_LOG2));
    }
    stack->usable = usable;
    errno = kept_errno;
}

/* A discarded entry reads as zero, which means that no object is there. */
void stacks_trim(thread_state *thread) {
    for (unsigned which = SMALL; which <= LARGE; which++) {
        secondary_stack *stack = &thread->stacks[which];
        size_t kept = ab_round_up(height_of(which) + 1, STEP_BYTES);
        if (kept < stack->usable) {
            discard_within(stack->base + kept, stack->base + stack->usable);
            discard_within(stack->entries + entry_bytes(which, kept),
                           stack->entries + entry_bytes(which, stack->usable));
            discard_within(stack->nodes + node_bytes(which, kept),
                           stack->nodes + node_bytes(which, stack->usable));
        }
    }
}

static void track(secondary_stack *stack, unsigned which, size_t offset, size_t end, size_t size) {
    size_t index = offset >> log2_of(which), stride = wide_stride();
    extent bounds = {(uintptr_t)stack->base + offset, size, METALLOC_STACK};
    void *node = NULL;
    if (ab_options.dynamic) {
        node = ab_unchecked.fill(stack->nodes + index * node_stride(), 0, node_stride());
    }
    if (which == LARGE) {
        store_wide(stack->entries + index * stride, (uintptr_t)node, bounds);
        table_share(bounds.start, end - offset, stack->entries + index * stride);
        return;
    }
    for (; index < end >> SMALL_LOG2; index++) {
        store_wide(stack->entries + index * stride, (uintptr_t)node, bounds);
    }
}

/* `alignment` is a power of two. */
AB_EXPORT void *__metalloc_stack_push(size_t size, size_t alignment) {
    thread_state *thread = (thread_state *)ab_current_thread;
    if (AB_UNLIKELY(thread == NULL || thread->stacks[LARGE].base == NULL)) {
        thread = open_stacks();
    }
    unsigned which = size > LARGEST_ON_SMALL_STACK ? LARGE : SMALL;
    secondary_stack *stack = &thread->stacks[which];
    uintptr_t base = (uintptr_t)stack->base;
    size_t height = height_of(which);
    size_t offset = ab_round_up(base + height, alignment) - base;
    size_t end = offset + ab_round_up(size + (size == 0), (size_t)1 << log2_of(which));
    if (AB_UNLIKELY(size > stack->usable || end > stack->usable)) {
        grow(stack, which, size > end ? size : end); /* A huge size makes `end` wrap round. */
    }
    mark += (end - height) << which * HEIGHT_BITS;
    atomic_signal_fence(memory_order_seq_cst);
    if (ab_options.tracking) {
        track(stack, which, offset, end, size);
    }
    return stack->base + offset;
}

AB_EXPORT uint64_t __metalloc_stack_save(void) {
    return mark;
}

AB_EXPORT void __metalloc_stack_restore(uint64_t saved) {
    mark = saved;
}
