/* Trees: a long-lived search tree under random inserts and deletes, beside short-lived trees that
 * are built, walked and dropped whole, as a compiler's are. Most time goes to following pointers,
 * so the locality of the allocator's placement counts as much as its speed. */
#include "workload.h"

enum { KEYS = 1U << 15U, UPDATES_PER_SCALE = 5000, SHORT_TREES_PER_SCALE = 8, SHORT_DEPTH = 12 };

typedef struct Node {
    struct Node *child[2];
    uint64_t key;
    uint64_t seal; /* mix(key): the treap's priority, and the proof that the node is intact */
} Node;

static Node *make_node(uint64_t key) {
    Node *node = allocate(sizeof *node);
    *node = (Node){.key = key, .seal = mix(key)};
    return node;
}

static uint64_t drop_node(Node *node) {
    uint64_t seal = node->seal;
    if (seal != mix(node->key))
        fail("the tree node at %p no longer holds what was written to it", (void *)node);
    free(node);
    return seal;
}

static uint64_t drop_tree(Node *node) {
    if (!node)
        return 0;
    uint64_t left = drop_tree(node->child[0]);
    uint64_t right = drop_tree(node->child[1]);
    return 3 * left + 5 * right + drop_node(node);
}

/* Joins two treaps, where every key of the first is below every key of the second. */
static Node *join(Node *low, Node *high) {
    if (!low || !high)
        return low ? low : high;
    if (low->seal > high->seal) {
        low->child[1] = join(low->child[1], high);
        return low;
    }
    high->child[0] = join(low, high->child[0]);
    return high;
}

/* Deletes the key if it is present, and otherwise inserts it. Returns the new root. */
static Node *toggle(Node *root, uint64_t key, uint64_t *checksum) {
    if (!root)
        return make_node(key);
    if (root->key == key) {
        Node *rest = join(root->child[0], root->child[1]);
        *checksum += drop_node(root);
        return rest;
    }
    int side = key > root->key;
    Node *child = root->child[side] = toggle(root->child[side], key, checksum);
    if (!child || child->seal < root->seal)
        return root;
    root->child[side] = child->child[!side];
    child->child[!side] = root;
    return child;
}

static Node *grow(uint64_t *random, unsigned depth) {
    Node *node = make_node(next_random(random));
    if (depth > 0 && node->key % 32 != 0) {
        node->child[0] = grow(random, depth - 1);
        node->child[1] = grow(random, depth - 1);
    }
    return node;
}

static uint64_t trees(Worker *worker) {
    Node *index = NULL;
    uint64_t checksum = 0;
    for (uint64_t round = 0; round < worker->arguments.scale * SHORT_TREES_PER_SCALE; round++) {
        Node *short_lived = grow(&worker->random, SHORT_DEPTH);
        for (unsigned i = 0; i < UPDATES_PER_SCALE / SHORT_TREES_PER_SCALE; i++)
            index = toggle(index, random_below(&worker->random, KEYS), &checksum);
        checksum += drop_tree(short_lived);
    }
    return checksum + drop_tree(index);
}

int main(int argc, char **argv) {
    return report("trees", run_workers(parse_arguments(argc, argv), trees, NULL));
}
