#include "model/regexp.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

#define MAX_STEPS 200000
#define BYTES_PER_STEP 16
#define MAX_HEAP_KIB 4096

struct regexp {
    pcre2_code *code;
};

struct work {
    size_t steps, position;
};

struct regexp *regexp_new(const char *pattern, struct error *err) {
    if (strlen(pattern) > MAX_REGEXP_BYTES) {
        error_set(err, ERR_INVALID, "the regexp is longer than %d bytes", MAX_REGEXP_BYTES);
        return NULL;
    }
    int cause;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                     PCRE2_UTF | PCRE2_MATCH_INVALID_UTF | PCRE2_DOLLAR_ENDONLY |
                                         PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT,
                                     &cause, &offset, NULL);
    if (!code) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(cause, message, sizeof(message));
        error_set(err, ERR_INVALID, "invalid regexp: %s at offset %zu", (char *)message, offset);
        return NULL;
    }
    struct regexp *regexp = NEW(struct regexp);
    regexp->code = code;
    return regexp;
}

void regexp_freep(struct regexp **regexp) {
    if (*regexp)
        pcre2_code_free((*regexp)->code);
    free(*regexp);
}

/* PCRE2's own match limit starts anew at each position of the text, so it bounds too little. */
static int on_step(pcre2_callout_block *step, void *ctx) {
    struct work *work = ctx;
    size_t now = step->current_position;
    work->steps += 1 + (MAX(now, work->position) - MIN(now, work->position)) / BYTES_PER_STEP;
    work->position = now;
    return work->steps > MAX_STEPS ? PCRE2_ERROR_MATCHLIMIT : 0;
}

int regexp_match(const struct regexp *regexp, const char *text, struct error *err) {
    struct work work = {0};
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    if (!limits || !match)
        abort();
    pcre2_set_match_limit(limits, MAX_STEPS);
    pcre2_set_heap_limit(limits, MAX_HEAP_KIB);
    pcre2_set_callout(limits, on_step, &work);
    int result = pcre2_match(regexp->code, (PCRE2_SPTR)text, strlen(text), 0, 0, match, limits);
    pcre2_match_data_free(match);
    pcre2_match_context_free(limits);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        return error_set(err, ERR_INVALID, "the regexp takes too much work to match");
    return result >= 0;
}
