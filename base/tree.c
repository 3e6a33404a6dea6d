#include "base/tree.h"

#include "base/text.h"

static int compare(const struct tree_node *a, const struct tree_node *b) {
    return strcmp(a->key, b->key);
}

// NOLINTNEXTLINE: the library's macro
RB_GENERATE_INTERNAL(tree_root, tree_node, link, compare, __attribute__((unused)) static)

static struct tree_node *find(const struct tree *tree, const char *key) {
    return RB_FIND(tree_root, (struct tree_root *)&tree->root, &(struct tree_node){.key = key});
}

static struct tree_node *within(struct tree_node *node, const char *prefix) {
    return node && text_after(node->key, prefix) ? node : NULL;
}

void *tree_get(const struct tree *tree, const char *key) {
    struct tree_node *node = find(tree, key);
    return node ? node->value : NULL;
}

void *tree_put(struct tree *tree, const char *key, void *value) {
    struct tree_node *node = find(tree, key);
    if (!node) {
        size_t size = strlen(key) + 1;
        node = xcalloc(1, sizeof(*node) + size);
        node->key = memcpy(node + 1, key, size);
        RB_INSERT(tree_root, &tree->root, node);
        tree->count++;
    }
    void *old = node->value;
    node->value = value;
    return old;
}

void *tree_remove(struct tree *tree, const char *key) {
    struct tree_node *node = find(tree, key);
    if (!node)
        return NULL;
    void *value = node->value;
    RB_REMOVE(tree_root, &tree->root, node);
    tree->count--;
    free(node);
    return value;
}

struct tree_node *tree_first(const struct tree *tree, const char *prefix, const char *from) {
    struct tree_node start = {.key = strcmp(from, prefix) > 0 ? from : prefix};
    return within(RB_NFIND(tree_root, (struct tree_root *)&tree->root, &start), prefix);
}

struct tree_node *tree_next(struct tree_node *node, const char *prefix) {
    return within(RB_NEXT(tree_root, NULL, node), prefix);
}

struct tree_node *tree_last(const struct tree *tree, const char *prefix, const char *from) {
    struct tree_node *last = NULL;
    for (struct tree_node *node = RB_ROOT(&tree->root); node;) {
        bool is_past = strncmp(node->key, prefix, strlen(prefix)) > 0 ||
                       (*from && strcmp(node->key, from) > 0);
        last = is_past ? last : node;
        node = is_past ? RB_LEFT(node, link) : RB_RIGHT(node, link);
    }
    return within(last, prefix);
}

struct tree_node *tree_previous(struct tree_node *node, const char *prefix) {
    return within(RB_PREV(tree_root, NULL, node), prefix);
}

void *tree_any(const struct tree *tree) {
    return tree->count ? RB_ROOT(&tree->root)->value : NULL;
}

void tree_clear(struct tree *tree, void (*free_value)(void *)) {
    while (tree->count) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that removal changes the root */
        void *value = tree_remove(tree, RB_ROOT(&tree->root)->key);
        if (free_value)
            free_value(value);
    }
}

size_t tree_tally(struct tree *tree, const char *key, int change) {
    size_t *count = tree_get(tree, key);
    if (!count)
        tree_put(tree, key, count = NEW(size_t));
    size_t now = *count += (size_t)change;
    if (!now)
        free(tree_remove(tree, key));
    return now;
}
