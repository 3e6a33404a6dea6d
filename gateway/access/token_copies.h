/* The copies that a region should hold of another's global tokens and their policies. */
#pragma once

#include "store/tables.h"

/* From an answer to GLOBAL_TOKENS_METHOD. */
MUST_USE struct copies *copies_read(json_t *reply, const char *origin, struct error *err);
/* Takes NULL. */
void copies_free(struct copies *copies);

/* Both write as much of the difference as fits. The region's own records are never touched. */
void copies_write(const struct copies *wanted, struct view *view, struct txn *txn);
/* Deletes the copies that are not from `origin`; with NULL, all. */
void copies_drop_others(const char *origin, struct view *view, struct txn *txn);
