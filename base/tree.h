/* An ordered map from strings to pointers. Starts zeroed; owns its keys, not its values. */
#pragma once

#if __has_include(<sys/tree.h>)
#include <sys/tree.h>
#else
#include <bsd/sys/tree.h>
#endif

#include "base/memory.h"

struct tree_node {
    RB_ENTRY(tree_node) link;
    const char *key;
    void *value;
};

struct tree {
    RB_HEAD(tree_root, tree_node) root;
    size_t count;
};

/* Walks the keys that start with `prefix`, in order. The body must not remove `node`. */
#define TREE_EACH(node, tree, prefix)                                                              \
    for (struct tree_node *node = tree_first((tree), (prefix), (prefix)); (node);                  \
         (node) = tree_next((node), (prefix)))

void *tree_get(const struct tree *tree, const char *key);
/* Both return the value that was there, or NULL. */
void *tree_put(struct tree *tree, const char *key, void *value);
void *tree_remove(struct tree *tree, const char *key);
/* The first node at or after `from`, and the one after `node`; NULL once past `prefix`. */
struct tree_node *tree_first(const struct tree *tree, const char *prefix, const char *from);
struct tree_node *tree_next(struct tree_node *node, const char *prefix);
/* The same backward: the last node at or before `from`, or with "" the last of all. */
struct tree_node *tree_last(const struct tree *tree, const char *prefix, const char *from);
struct tree_node *tree_previous(struct tree_node *node, const char *prefix);
/* Any value, or NULL when empty: for `while ((item = tree_any(tree))) item_close(item)`. */
void *tree_any(const struct tree *tree);
/* For a tree of counts, in which a key stays while its count is not 0. Returns the new count. */
size_t tree_tally(struct tree *tree, const char *key, int change);
/* `free_value` may be NULL. */
void tree_clear(struct tree *tree, void (*free_value)(void *));
