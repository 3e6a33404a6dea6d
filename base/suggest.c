#include "base/suggest.h"

#include <ctype.h>

#include "base/text.h"

#define MAX_NAME 64

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Counts insertions, deletions, changes and swaps of neighbours. */
static size_t edit_distance(const char *a, size_t a_len, const char *b, size_t b_len) {
    uint8_t cost[MAX_NAME + 1][MAX_NAME + 1] = {0};
    for (size_t i = 0; i <= a_len; i++)
        for (size_t j = 0; j <= b_len; j++) {
            if (!i || !j) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }
            int best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN(best, cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    return cost[a_len][b_len];
}

const char *nearest_name(const char *typed, const char *const *names) {
    size_t typed_len = strlen(typed), nearest_distance = SIZE_MAX;
    const char *nearest = NULL;
    for (; names && *names && typed_len <= MAX_NAME; names++) {
        size_t len = strlen(*names);
        if (len > MAX_NAME)
            continue;
        size_t distance = edit_distance(typed, typed_len, *names, len);
        bool is_close =
            distance <= MAX(typed_len, len) / 3 || (typed_len >= 3 && text_after(*names, typed));
        if (is_close && distance < nearest_distance) {
            nearest = *names;
            nearest_distance = distance;
        }
    }
    return nearest;
}

char *suggestion_for(const char *typed, const char *const *names) {
    const char *nearest = nearest_name(typed, names);
    return nearest ? xasprintf("; did you mean \"%s\"?", nearest) : xstrdup("");
}
