#include "tags.h"

#include "slots.h"

#include <errno.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define GRANULE ((size_t)16)
#define MARGIN_TAG 15

/* The headers of older systems lack these. */
#define HAS_TAGS (1 << 18)
#define TAGGED_PAGES 0x20
#define SET_TAGGED_ADDRESSES 55
enum { TAGGED_ADDRESSES = 1, TRAP_AT_ONCE = 2, TRAP_LATER = 4 };

static struct AB_OWN_PAGES {
    bool canary;
    uint64_t secret;
} slack;

#ifdef __aarch64__
#define ON_GRANULE(instruction, granule)                                                           \
    __asm__ volatile(".arch armv8.5-a+memtag\n" instruction " %0, [%0]" ::"r"(granule) : "memory")

static bool enable(void) {
    long mode = TAGGED_ADDRESSES | (AB_CHOSEN(tagging, "sync") ? TRAP_AT_ONCE : TRAP_LATER);
    return getauxval(AT_HWCAP2) & HAS_TAGS && prctl(SET_TAGGED_ADDRESSES, mode, 0L, 0L, 0L) == 0;
}
#else
#define ON_GRANULE(instruction, granule) ((void)(granule), __builtin_trap())

static bool enable(void) {
    return false;
}
#endif

void rp_tags_init(void) {
    if (ab_options.tagging != 0 && !enable()) {
        ab_note("this processor or kernel has no memory tagging, so rampart runs without it");
        ab_options.tagging = 0;
    }
    if (rp_is_tagging()) {
        slack.canary = ab_options.canary;
        ab_secret(&slack.secret, sizeof slack.secret);
        ab_make_read_only(&slack, sizeof slack);
        ab_options.canary = ab_options.wipe = 0;
    }
}

bool rp_tags_allow(char *start, size_t size) {
    int kept_errno = errno;
    bool allowed =
        !rp_is_tagging() || mprotect(start, size, PROT_READ | PROT_WRITE | TAGGED_PAGES) == 0;
    errno = kept_errno;
    return allowed;
}

/* ---- Granules ---- */

static char *with_tag(const char *address, uintptr_t tag) {
    return (char *)((uintptr_t)rp_untagged(address) | tag << RP_TAG_SHIFT);
}

/* Zeroes the granules from one offset to another, and gives them the tag of `start`. */
static void paint(char *start, size_t from, size_t to) {
    for (size_t offset = ab_round_up(from, GRANULE); offset < to; offset += GRANULE) {
        ON_GRANULE("stzg", start + offset);
    }
}

static void paint_margins(char *block, size_t size, unsigned tag) {
    char *first = rp_page_start(block);
    size_t before = (size_t)(block - first);
    paint(with_tag(first, tag), 0, before);
    paint(with_tag(first, tag), before + size, rp_bytes_to_hold(block, size));
}

/* Tags cannot guard the rest of a block's last granule, so that still holds a canary. */
static char slack_byte(const char *pointer, size_t offset) {
    return (char)(slack.canary ? rp_canary(slack.secret, pointer) >> offset % 8 * 8 : 0);
}

static void lay_slack(char *pointer, size_t size) {
    for (size_t offset = size; offset % GRANULE != 0; offset++) {
        pointer[offset] = slack_byte(pointer, offset);
    }
}

static void lift_slack(char *pointer, size_t size) {
    bool watching = slack.canary;
    for (size_t offset = size; offset % GRANULE != 0; offset++) {
        if (watching && pointer[offset] != slack_byte(pointer, offset)) {
            rp_report_stray_write(rp_untagged(pointer), size, rp_untagged(pointer + offset));
            watching = false;
        }
        pointer[offset] = 0;
    }
}

/* ---- Blocks ---- */

static unsigned next_tag(size_t index, unsigned previous, rp_entropy *entropy) {
    unsigned first = index % 2 != 0 ? 1 : 2, choices = index % 2 != 0 ? 8 : 7;
    unsigned tag = first + 2 * rp_choose(entropy, choices - (previous != 0));
    return previous != 0 && tag >= previous ? tag + 2 : tag;
}

static void *begin_pages(char *block, size_t size) {
    paint_margins(block, size, MARGIN_TAG);
    lay_slack(block, size);
    return block;
}

AB_SLOW void *rp_tags_begin(char *block, size_t size, rp_entropy *entropy) {
    rp_location at = rp_locate(block);
    if (!at.is_slot) {
        return begin_pages(block, size);
    }
    rp_label *label = rp_label_of(block);
    label->tag = next_tag(at.index, label->tag, entropy);
    char *pointer = with_tag(block, label->tag);
    paint(pointer, 0, size);
    lay_slack(pointer, size);
    return pointer;
}

AB_SLOW bool rp_tags_match(const void *pointer) {
    const rp_label *label = rp_label_of(rp_untagged(pointer));
    return label != NULL && with_tag(pointer, label->tag) == pointer;
}

AB_SLOW void rp_tags_end(void *pointer) {
    char *block = rp_untagged(pointer);
    size_t size = rp_size_of(block);
    if (size == AB_NOT_A_BLOCK) {
        return; /* another thread has just freed it, which the caller will find too */
    }
    lift_slack(pointer, size);
    if (rp_locate(block).is_slot) {
        paint(block, 0, size);
    } else {
        paint_margins(block, size, 0);
    }
}

static void *resize_pages(char *block, size_t size, void *(*resize)(void *, size_t)) {
    size_t old_size = rp_size_of(block);
    rp_tags_end(block);
    char *resized = resize(block, size);
    if (resized == NULL) {
        begin_pages(block, old_size);
        return NULL;
    }
    rp_tags_allow(rp_page_start(resized), rp_bytes_to_hold(resized, size));
    return begin_pages(resized, size);
}

AB_SLOW void *rp_tags_resize(void *pointer, size_t size, void *(*resize)(void *, size_t)) {
    char *block = rp_untagged(pointer);
    if (!rp_locate(block).is_slot) {
        return resize_pages(block, size, resize);
    }
    size_t old_size = rp_size_of(block);
    if (resize(block, size) == NULL) {
        return NULL;
    }
    lift_slack(pointer, old_size);
    paint(pointer, old_size, size);
    paint(block, size, old_size);
    lay_slack(pointer, size);
    return pointer;
}
