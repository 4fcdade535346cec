/* Writes a stand-in for one of PARSEC's inputs: generate BENCHMARK COUNT FILE.
 *
 * A stand-in has the format and the dimensions of the official input, but random contents. The
 * seed is fixed and only integers decide the contents, so every machine writes the same file. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t state = 1;

/* SplitMix64's finaliser. */
static uint64_t mix(uint64_t value) {
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9ULL;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebULL;
    return value ^ (value >> 31);
}

static uint64_t below(uint64_t bound) {
    state += 0x9e3779b97f4a7c15ULL;
    return mix(state) % bound;
}

/* Each doubling of the rank is equally likely, which gives roughly Zipf's law. */
static uint64_t zipf_rank(unsigned bits) {
    uint64_t first = (uint64_t)1 << below(bits);
    return first + below(first) - 1;
}

/* COUNT options. Each line has the spot price, strike, interest, dividend rate, volatility, years,
 * type and dividends, and then a reference price that only a checking build reads. */
static void blackscholes(uint64_t count) {
    printf("%lu\n", count);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t spot = 40 + below(70);
        uint64_t strike = spot - 15 + below(31);
        uint64_t interest = 25 + below(75);
        uint64_t volatility = 10 + below(50);
        uint64_t years = 10 + below(90);
        printf("%lu.00 %lu.00 0.0%lu0 0.00 0.%lu 0.%lu %c 0.00 0.000000000000000000\n", spot,
               strike, interest, volatility, years, below(2) ? 'C' : 'P');
    }
}

/* Elements are named a to z, then aa, ab and so on. */
static void print_element(uint64_t number) {
    char name[16], *start = name + sizeof name;
    *--start = '\0';
    for (number++; number; number = (number - 1) / 26)
        *--start = (char)('a' + (number - 1) % 26);
    printf("%s\t", start);
}

/* A netlist of COUNT elements. As in the official simsmall input, each has five inputs, and the
 * square chip has 1.6 places for each. */
static void canneal(uint64_t count) {
    uint64_t side = 1;
    while (side * side * 5 < count * 8)
        side++;
    printf("%lu\t%lu\t%lu\n", count, side, side);
    for (uint64_t i = 0; i < count; i++) {
        print_element(i);
        printf("%lu\t", 1 + below(2));
        for (int input = 0; input < 5; input++)
            print_element(below(count));
        puts("END");
    }
}

/* An archive of COUNT megabytes. Half of its members compress like text and half not at all, and
 * one in four repeats an earlier member, so that every stage of the pipeline has work to do.
 * Zeroes separate the members, as in a disc image. Without them dedup finds no repeats, because
 * where it cuts a chunk depends on where it cut the last one. */
static void dedup(uint64_t count) {
    enum { LEAST = 4096, SPREAD = 1 << 20, PADDING = 8192 };
    static char member[LEAST + SPREAD + PADDING];
    uint64_t left = count * 1000000, distinct = 0;
    while (left) {
        uint64_t identity = below(4) || !distinct ? ++distinct : 1 + below(distinct);
        uint64_t outer = state;
        state = mix(identity);
        uint64_t length = LEAST + below(SPREAD);
        for (uint64_t at = 0; at < length;) {
            uint64_t word = identity % 2 ? mix(zipf_rank(12) + 1) : below(UINT64_MAX);
            for (int byte = 0; byte < 8; byte++, word >>= 8)
                member[at++] = (char)(identity % 2 ? 'a' + word % 16 : word);
        }
        state = outer;
        memset(member + length, 0, PADDING);
        length = length + PADDING < left ? length + PADDING : left;
        fwrite(member, 1, length, stdout);
        left -= length;
    }
}

/* COUNT visits to a web site, each a set of page numbers. Like the official click streams, they
 * have about 8 pages on average from tens of thousands, and a few pages are in most of them. The
 * pages of one topic tend to be visited together, which is what makes patterns to mine. */
static void freqmine(uint64_t count) {
    enum { PAGE_BITS = 15, TOPIC_BITS = 9, TOPIC_PAGES = 24, MOST_CLICKS = 64 };
    static uint64_t last_visit[1 << PAGE_BITS];
    for (uint64_t visit = 1; visit <= count; visit++) {
        uint64_t topic = zipf_rank(TOPIC_BITS);
        uint64_t clicks = 1 + below(below(8) ? 10 : MOST_CLICKS);
        while (clicks--) {
            uint64_t page = below(2)
                                ? zipf_rank(PAGE_BITS)
                                : mix(topic * TOPIC_PAGES + below(TOPIC_PAGES)) >> (64 - PAGE_BITS);
            if (last_visit[page] != visit)
                printf("%lu ", page + 1);
            last_visit[page] = visit;
        }
        putchar('\n');
    }
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*write)(uint64_t count);
    } formats[] = {{"blackscholes", blackscholes},
                   {"canneal", canneal},
                   {"dedup", dedup},
                   {"freqmine", freqmine}};
    for (size_t i = 0; argc == 4 && i < sizeof formats / sizeof *formats; i++) {
        if (strcmp(argv[1], formats[i].name) != 0)
            continue;
        if (freopen(argv[3], "w", stdout)) {
            formats[i].write(strtoull(argv[2], NULL, 10));
            if (!ferror(stdout) && fclose(stdout) == 0)
                return 0;
        }
        perror(argv[3]);
        return 1;
    }
    fputs("usage: generate blackscholes|canneal|dedup|freqmine COUNT FILE\n", stderr);
    return 2;
}
