#include "classes.h"

#define BATCH_BYTES ((size_t)16 << 10)
/* Larger slots are not cached, since one for each class would add up to megabytes in each thread.
 */
#define MAX_CACHED_STRIDE ((size_t)32 << 10)

rp_class rp_classes[RP_CLASSES];
uint8_t rp_class_table[RP_MAX_TABLED_SIZE / 8 + 1];

static size_t clamp(size_t value, size_t least, size_t most) {
    value = value < most ? value : most;
    return value > least ? value : least;
}

static rp_class describe(size_t stride, size_t unit_size) {
    size_t batch = clamp(BATCH_BYTES / stride, 1, RP_MAX_BATCH);
    size_t slots = clamp((unit_size - ab_page_size) / stride, 1, RP_MAX_SLOTS);
    return (rp_class){
        .stride = (uint32_t)stride,
        .charge = (uint32_t)clamp(stride, RP_MIN_CHARGE, (ab_options.quarantine_kib << 10) / 32),
        .slab_bytes = (uint32_t)ab_round_up(slots * stride, ab_page_size),
        .slots = (uint16_t)slots,
        .units = (uint8_t)((stride + ab_page_size + unit_size - 1) / unit_size),
        .batch = (uint8_t)batch,
        .keep = (uint8_t)(stride <= MAX_CACHED_STRIDE ? 2 * batch : 0),
        .low = (uint8_t)(batch / 8),
    };
}

void rp_classes_init(size_t unit_size) {
    rp_classes[RP_EMPTY_CLASS] = describe(AB_MIN_ALIGNMENT, unit_size);
    rp_classes[RP_EMPTY_CLASS].slab_bytes = 0;
    size_t word = 1;
    for (unsigned index = 1; index < RP_FENCED_CLASSES; index++) {
        size_t stride = index < RP_TABLED_CLASSES ? ab_class_size(index)
                                                  : ab_step_end(index - RP_TABLED_CLASSES, 12, 3);
        rp_classes[index] = describe(stride, unit_size);
        for (; word < sizeof rp_class_table && word * 8 + RP_FENCE <= stride; word++) {
            rp_class_table[word] = (uint8_t)index;
        }
    }
    for (size_t pages = 1; pages <= RP_PAGE_CLASSES; pages++) {
        rp_class *class = &rp_classes[RP_FENCED_CLASSES + pages - 1];
        *class = describe(pages * RP_CLASS_PAGE, unit_size);
        class->slab_bytes = (uint32_t)ab_round_up(class->stride, ab_page_size);
        class->stride += RP_FENCE;
        class->slots = 1;
    }
}
