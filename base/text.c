#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <strings.h>

#include "base/buf.h"

const char *text_after(const char *text, const char *prefix) {
    size_t len = strlen(prefix);
    return strncmp(text, prefix, len) == 0 ? text + len : NULL;
}

bool text_ends_with(const char *text, const char *suffix) {
    size_t len = strlen(text), suffix_len = strlen(suffix);
    return len >= suffix_len && text_equal(text + len - suffix_len, suffix);
}

void text_replace(char **field, const char *text) {
    char *copy = xstrdup(text);
    free(*field);
    *field = copy;
}

void text_default(char **field, const char *text) {
    if (!**field)
        text_replace(field, text);
}

/* The length of the character that starts `text`, or -1 if it is not UTF-8. Not mbrtowc, which
 * needs a locale's files: a task's root may lack them, and cannot be trusted. */
static int next_character(const char *text, unsigned long *character) {
    static const unsigned long least_of_length[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *character = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return -1;
    int len = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    *character &= 0x7fU >> len;
    for (int i = 1; i < len; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return -1;
        *character = *character << 6 | (bytes[i] & 0x3f);
    }
    bool is_surrogate = *character >= 0xd800 && *character <= 0xdfff;
    return *character < least_of_length[len] || *character > 0x10ffff || is_surrogate ? -1 : len;
}

void text_copy(char *to, size_t size, const char *text) {
    size_t used = 0;
    while (*text) {
        unsigned long character;
        int valid = next_character(text, &character);
        size_t len = (size_t)MAX(valid, 1);
        if (used + len >= size)
            break;
        memcpy(to + used, valid > 0 ? text : "?", len);
        used += len;
        text += len;
    }
    to[used] = 0;
}

char *text_cut(const char *text, size_t max_bytes) {
    size_t size = strnlen(text, max_bytes) + 1;
    char *copy = xmalloc(size);
    text_copy(copy, size, text);
    return copy;
}

/* These would make a terminal show a line in another order than it has. */
static bool sets_direction(unsigned long code) {
    return (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

char *text_printable(const char *text) {
    AUTO_BUF struct buf out = {0};
    while (*text) {
        unsigned long character;
        int len = next_character(text, &character);
        if (len <= 0 || character < 0x20 || (character >= 0x7f && character < 0xa0) ||
            sets_direction(character)) {
            buf_printf(&out, "\\x%02x", (unsigned char)*text++);
        } else {
            buf_append(&out, span_of(text, (size_t)len));
            text += len;
        }
    }
    return xstrdup(buf_text(&out));
}

bool text_to_int(const char *text, int64_t min, int64_t max, int64_t *out) {
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (errno || end == text || *end || value < min || value > max)
        return false;
    *out = value;
    return true;
}

bool text_to_bool(const char *text, bool *out) {
    static const char *const spellings[] = {"0", "1", "f", "t", "false", "true"};
    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++)
        if (strcasecmp(text, spellings[i]) == 0) {
            *out = i % 2;
            return true;
        }
    return false;
}

bool text_matches(const char *text, const char *pattern) {
    const char *after_star = NULL, *retry = NULL;
    while (*text) {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = text;
        } else if (*pattern == *text) {
            pattern++;
            text++;
        } else if (after_star) {
            pattern = after_star;
            text = ++retry;
        } else {
            return false;
        }
    }
    return !pattern[strspn(pattern, "*")];
}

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
