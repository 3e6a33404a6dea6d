/* A cron expression, or the file of a time zone. */
#include "model/job/cron.h"
#include "tests/fuzz/fuzz.h"

#define START 1790000000 /* in 2026 */

/* Each launch is later than the last, and is the first that follows any time between the two. */
static void follow(const struct cron *cron, const struct time_zone *zone) {
    int64_t after = START;
    for (int i = 0; i < 4; i++) {
        int64_t next = cron_next(cron, zone, after);
        if (next == CRON_NEVER)
            return;
        assert(next > after);
        assert(cron_next(cron, zone, next - 1) == next);
        assert(cron_next(cron, zone, after + (next - after) / 2) == next);
        after = next;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FREE struct time_zone *own_zone = time_zone_parse(span_of(data, size));
    AUTO_FREE char *text = own_zone ? xstrdup("30 2 L * *") : text_of(span_of(data, size));
    struct cron cron;
    struct error err;
    if (cron_parse(text, &cron, &err) < 0) {
        check_error(&err);
        return 0;
    }
    const struct time_zone *zone = own_zone ?: time_zone_named("Australia/Lord_Howe", &err);
    assert(zone);
    follow(&cron, zone);
    return 0;
}
