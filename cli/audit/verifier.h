/* Follows the chains in the lines of audit logs, and prints what it finds. docs/audit.md lists the
 * findings. */
#pragma once

#include "base/buf.h"
#include "base/tree.h"
#include "base/vec.h"

/* From best to worst. */
enum finding {
    FINDING_NOTE,   /* of what the chain does not cover, and that hides none of its lines */
    FINDING_BREAK,  /* has an innocent cause, which a forger could also claim */
    FINDING_DAMAGE, /* a line was changed, added, removed or moved */
};

/* Starts zeroed. */
struct verifier {
    struct tree chains, servers; /* by ID and by name */
    struct tree pins;            /* a set of the hashes that no line has had yet */
    bool has_pins;
    enum finding worst;
    size_t printed[FINDING_DAMAGE + 1];
    const char *file;
    size_t line_number;
};

void verifier_expect(struct verifier *verifier, const char *hash);
/* `line` has no line break. */
void verifier_take(struct verifier *verifier, const char *file, size_t line_number,
                   struct span line);
/* Prints how far each chain goes, and returns the worst finding. */
enum finding verifier_finish(struct verifier *verifier);
void verifier_deinit(struct verifier *verifier);
