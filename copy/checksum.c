#include "copy/checksum.h"

#include <string.h>

#define LANES 4 /* which the processor works on side by side */
#define MULTIPLIER UINT64_C(0x9e3779b97f4a7c15)

/* One-to-one in each argument, so a change of a single word always shows. */
static uint64_t mix(uint64_t sum, uint64_t word) {
    sum = (sum ^ word) * MULTIPLIER;
    return sum ^ (sum >> 29);
}

uint64_t checksum_add(uint64_t sum, struct span data) {
    uint64_t a = 1, b = 2, c = 3, d = 4, words[LANES];
    size_t at = 0;
    for (; data.len - at >= sizeof(words); at += sizeof(words)) {
        memcpy(words, data.data + at, sizeof(words));
        a = mix(a, words[0]);
        b = mix(b, words[1]);
        c = mix(c, words[2]);
        d = mix(d, words[3]);
    }
    for (; at < data.len; at++)
        sum = mix(sum, data.data[at]);
    return mix(mix(mix(mix(sum, a), b), c), d);
}
