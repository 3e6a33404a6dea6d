/* A filter expression, matched against an entry with a field of each kind. */
#include "model/filter/filter.h"
#include "tests/fuzz/fuzz.h"

static const json_t *entry(void) {
    static json_t *parsed;
    if (!parsed)
        parsed = json_loads("{\"Name\": \"web\", \"Empty\": \"\", \"Count\": 3, \"Load\": 0.5, "
                            "\"Stop\": false, \"None\": null, \"Tags\": [\"a\", 1, {}], "
                            "\"Meta\": {\"rack\": \"r1\", \"a/b\": {\"c\": []}}}",
                            0, NULL);
    return parsed;
}

/* 1, 0, or -1 if the text is refused. */
static int matches(const char *text) {
    struct error err;
    CLEANUP(filter_freep) struct filter *filter = filter_parse(text, &err);
    int verdict = filter ? filter_matches(filter, entry(), &err) : -1;
    if (verdict < 0)
        check_error(&err);
    return verdict;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FREE char *text = text_of(span_of(data, size));
    int verdict = matches(text);
    if (verdict >= 0) {
        AUTO_FREE char *negation = xasprintf("not (%s)", text);
        int opposite = matches(negation); /* which may be too long or too deep */
        assert(opposite != verdict);
    }
    return 0;
}
