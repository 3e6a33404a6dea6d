#include "model/job/version.h"

#include <ctype.h>
#include <errno.h>

#include "base/text.h"

#define MAX_SEGMENTS 8
#define DIGITS "0123456789"
#define TAG_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-.~"

struct version {
    uint64_t segments[MAX_SEGMENTS]; /* 0 past `count` */
    size_t count;
    const char *prerelease; /* not terminated */
    size_t prerelease_len;
};

enum order {
    BELOW = 1,
    SAME = 2,
    ABOVE = 4
};

static const struct comparison {
    const char *sign;
    unsigned accepts;
    bool is_bound, keeps_series;
} comparisons[] = {
    {"~>", SAME | ABOVE, true, true},  {">=", SAME | ABOVE, true, false},
    {"<=", SAME | BELOW, true, false}, {"!=", BELOW | ABOVE, false, false},
    {">", ABOVE, true, false},         {"<", BELOW, true, false},
    {"=", SAME, false, false},         {"", SAME, false, false},
};

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " \t");
}

static bool parse(const char *at, struct version *out) {
    *out = (struct version){0};
    at = skip_spaces(at);
    at += *at == 'v';
    for (;; at++) {
        if (!isdigit((unsigned char)*at) || out->count == MAX_SEGMENTS)
            return false;
        errno = 0;
        out->segments[out->count++] = strtoull(at, NULL, 10);
        at += strspn(at, DIGITS);
        if (errno)
            return false;
        if (*at != '.')
            break;
    }
    out->prerelease = at + (*at == '-');
    out->prerelease_len = strspn(out->prerelease, TAG_CHARACTERS);
    if (out->prerelease_len)
        at = out->prerelease + out->prerelease_len;
    if (*at == '+')
        at += 1 + strspn(at + 1, TAG_CHARACTERS);
    return !*skip_spaces(at);
}

static int compare_segments(const struct version *a, const struct version *b, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (a->segments[i] != b->segments[i])
            return a->segments[i] < b->segments[i] ? -1 : 1;
    return 0;
}

/* Numbers go by value, and before words. */
static int compare_identifiers(const char *a, const char *b) {
    bool a_is_word = a[strspn(a, DIGITS)], b_is_word = b[strspn(b, DIGITS)];
    if (a_is_word != b_is_word)
        return a_is_word - b_is_word;
    if (a_is_word)
        return strcmp(a, b);
    a += strspn(a, "0");
    b += strspn(b, "0");
    return strlen(a) == strlen(b) ? strcmp(a, b) : strlen(a) < strlen(b) ? -1 : 1;
}

static int compare_prereleases(const struct version *a, const struct version *b) {
    if (!a->prerelease_len || !b->prerelease_len)
        return !a->prerelease_len - !b->prerelease_len;
    AUTO_FREE char *a_tag = xstrndup(a->prerelease, a->prerelease_len);
    AUTO_FREE char *b_tag = xstrndup(b->prerelease, b->prerelease_len);
    char *a_rest = a_tag, *b_rest = b_tag;
    while (a_rest && b_rest) {
        int order = compare_identifiers(strsep(&a_rest, "."), strsep(&b_rest, "."));
        if (order)
            return order;
    }
    return !b_rest - !a_rest;
}

static bool holds(const struct version *version, const struct comparison *comparison,
                  const struct version *bound, enum version_rules rules) {
    int order = compare_segments(version, bound, MAX_SEGMENTS);
    if (rules == VERSION_LOOSE && comparison->is_bound && version->prerelease_len &&
        (!bound->prerelease_len || order))
        return false;
    if (comparison->keeps_series && (compare_segments(version, bound, bound->count - 1) ||
                                     (bound->prerelease_len && !version->prerelease_len)))
        return false;
    if (!order)
        order = compare_prereleases(version, bound);
    if (!order)
        return comparison->accepts & SAME;
    return comparison->accepts & (order < 0 ? BELOW : ABOVE);
}

int version_meets(const char *version, const char *conditions, enum version_rules rules,
                  struct error *err) {
    struct version actual, bound;
    bool is_met = parse(version, &actual);
    AUTO_FREE char *list = xstrdup(conditions);
    for (char *rest = list; rest;) {
        const char *condition = skip_spaces(strsep(&rest, ","));
        const struct comparison *comparison = comparisons;
        while (!text_after(condition, comparison->sign))
            comparison++;
        if (!parse(condition + strlen(comparison->sign), &bound))
            return error_set(err, ERR_INVALID, "\"%s\" is not a condition like \">= 1.2.0\"",
                             condition);
        if (comparison->keeps_series && rules == VERSION_SEMVER)
            return error_set(err, ERR_INVALID, "\"~>\" works with version, not with semver");
        is_met = is_met && holds(&actual, comparison, &bound, rules);
    }
    return is_met;
}
