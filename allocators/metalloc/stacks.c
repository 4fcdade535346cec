/* The secondary stacks, which code built with the pass calls.
 *
 * A thread has one with a 64-byte alignment class and one with 4096. Both grow upwards, and a mark
 * is their two heights in one word. A push raises the mark before it writes anything, so a signal
 * handler can use the stacks too. Entries are written by the push, and stay until the next. */
#include "threads.h"
#include "unchecked.h"

#define SMALL_LOG2 6
#define LARGEST_ON_SMALL_STACK 2048
#define HEIGHT_BITS 32

enum { SMALL, LARGE };

AB_COUNTER(secondary_stack_pairs);

static _Thread_local volatile uint64_t mark __attribute__((tls_model("initial-exec")));

static unsigned log2_of(unsigned which) {
    return which == SMALL ? SMALL_LOG2 : METALLOC_PAGE_LOG2;
}

static size_t capacity(void) {
    return ab_options.stack_mib << 20;
}

/* One mapping: entries and nodes, then the stack between guard pages. */
static bool open_stack(secondary_stack *stack, unsigned which) {
    size_t granules = ab_options.tracking ? capacity() >> log2_of(which) : 0;
    size_t head = ab_round_up(granules * (node_stride() + wide_stride()), ab_page_size);
    char *mapping = ab_map(head + capacity() + 2 * ab_page_size);
    if (mapping == NULL) {
        return false;
    }
    stack->nodes = mapping;
    stack->entries = (unsigned char *)mapping + granules * node_stride();
    char *base = mapping + head + ab_page_size;
    ab_guard(base - ab_page_size, ab_page_size);
    ab_guard(base + capacity(), ab_page_size);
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
    if (thread == NULL || !open_stack(&thread->stacks[SMALL], SMALL) ||
        !open_stack(&thread->stacks[LARGE], LARGE)) {
        ab_fail("no memory for a thread's secondary stacks; lower the option stack_mib");
    }
    ab_count(&secondary_stack_pairs, 1);
    return thread;
}

/* The small stack enters the table as it first grows, which spares the table's memory. */
AB_SLOW static void publish(secondary_stack *stack, size_t height) {
    for (size_t done = stack->published; done < height; done += PAGE) {
        const unsigned char *entries = stack->entries + (done >> SMALL_LOG2) * wide_stride();
        table_store((uintptr_t)stack->base + done, page_word(entries, wide_stride(), SMALL_LOG2));
    }
    stack->published = ab_round_up(height, PAGE);
}

static void track(secondary_stack *stack, unsigned which, size_t offset, size_t end, size_t size) {
    size_t index = offset >> log2_of(which), stride = wide_stride();
    extent bounds = {(uintptr_t)stack->base + offset, size, METALLOC_STACK};
    void *node = NULL;
    if (ab_options.dynamic) {
        node = unchecked_fill(stack->nodes + index * node_stride(), 0, node_stride());
    }
    if (which == LARGE) {
        store_wide(stack->entries + index * stride, (uintptr_t)node, bounds);
        table_share(bounds.start, end - offset, stack->entries + index * stride);
        return;
    }
    if (AB_UNLIKELY(end > stack->published)) {
        publish(stack, end);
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
    size_t height = (uint32_t)(mark >> which * HEIGHT_BITS);
    size_t offset = ab_round_up(base + height, alignment) - base;
    size_t end = offset + ab_round_up(size + (size == 0), (size_t)1 << log2_of(which));
    if (AB_UNLIKELY(size > capacity() || end > capacity())) {
        ab_fail("a secondary stack is full; raise the option stack_mib");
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
