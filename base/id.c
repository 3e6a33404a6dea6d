#include "base/id.h"

#include <inttypes.h>
#include <sys/types.h>
#include <unistd.h>

#include <sys/random.h> /* where macOS has getentropy */

#include "base/buf.h"

void random_fill(void *out, size_t len) {
    if (getentropy(out, len) < 0)
        abort();
}

uint64_t random_jitter(uint64_t value) {
    uint64_t random;
    random_fill(&random, sizeof(random));
    return value - random % (value / 2 + 1);
}

char *id_new(void) {
    uint8_t bytes[16];
    random_fill(bytes, sizeof(bytes));
    return xasprintf("%08" PRIx64 "-%04" PRIx64 "-%04" PRIx64 "-%04" PRIx64 "-%012" PRIx64,
                     load_be(bytes, 4), load_be(bytes + 4, 2), load_be(bytes + 6, 2),
                     load_be(bytes + 8, 2), load_be(bytes + 10, 6));
}

bool id_is_valid(const char *text) {
    for (const char *shape = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"; *shape; shape++, text++)
        if (!*text || !strchr(*shape == 'x' ? "0123456789abcdef" : "-", *text))
            return false;
    return !*text;
}
