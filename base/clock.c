#include "base/clock.h"

#include <ctype.h>
#include <inttypes.h>
#include <time.h>

#include "base/buf.h"
#include "base/portable.h"
#include "base/text.h"

#define MAX_DRIFT_NS SECOND_NS /* a smaller step is no jump */
#define MAX_HOLD_NS DAY_NS
/* Between two readings that are further apart, a jump may have been undone and made again. */
#define MAX_READING_GAP_NS HOUR_NS

/* Each offset is a clock's distance from CLOCK_BOOTTIME, which cannot be set. */
static struct {
    bool is_set;
    int64_t offset_ns;
    int64_t jump_offset_ns, jump_lasted_ns;
    int64_t read_at_ns;
} steady;

static int64_t read_clock(clockid_t id) {
    struct timespec now;
    clock_gettime(id, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

int64_t clock_now_ns(void) {
    return read_clock(CLOCK_REALTIME);
}

int64_t clock_steady_ns(void) {
    int64_t boot_ns = read_clock(CLOCK_BOOTTIME), offset_ns = clock_now_ns() - boot_ns;
    bool is_same_jump = imaxabs(offset_ns - steady.jump_offset_ns) <= MAX_DRIFT_NS;
    steady.jump_lasted_ns =
        is_same_jump ? steady.jump_lasted_ns + MIN(boot_ns - steady.read_at_ns, MAX_READING_GAP_NS)
                     : 0;
    steady.jump_offset_ns = offset_ns;
    steady.read_at_ns = boot_ns;
    int64_t size_ns = imaxabs(offset_ns - steady.offset_ns);
    if (!steady.is_set || size_ns <= MAX_DRIFT_NS ||
        steady.jump_lasted_ns >= MIN(size_ns, MAX_HOLD_NS)) {
        steady.is_set = true;
        steady.offset_ns = offset_ns;
        steady.jump_lasted_ns = 0;
    }
    return boot_ns + steady.offset_ns;
}

void clock_resume(int64_t steady_ns) {
    steady.is_set = true;
    steady.read_at_ns = read_clock(CLOCK_BOOTTIME);
    steady.offset_ns = steady_ns - steady.read_at_ns;
    steady.jump_lasted_ns = 0;
}

int64_t clock_settled_ns(void) {
    int64_t steady_ns = clock_steady_ns(), now_ns = clock_now_ns();
    return MIN(steady_ns, now_ns);
}

int64_t clock_stamp_ns(void) {
    int64_t steady_ns = clock_steady_ns(), now_ns = clock_now_ns();
    return MAX(steady_ns, now_ns);
}

static void append_fraction(struct buf *out, int64_t part, int64_t unit) {
    if (part)
        buf_printf(out, ".");
    for (unit /= 10; part; part %= unit, unit /= 10)
        buf_printf(out, "%d", (int)(part / unit));
}

/* Reads ".123" as that part of `unit`. */
static int64_t take_fraction(const char **text, int64_t unit) {
    int64_t part = 0;
    if (**text == '.')
        for (++*text; isdigit((unsigned char)**text); ++*text)
            part += (**text - '0') * (unit /= 10);
    return part;
}

char *time_format(int64_t unix_ns) {
    unix_ns = MAX(unix_ns, 0);
    time_t seconds = unix_ns / SECOND_NS;
    struct tm parts;
    char whole[32];
    strftime(whole, sizeof(whole), "%FT%T", gmtime_r(&seconds, &parts));
    AUTO_BUF struct buf fraction = {0};
    append_fraction(&fraction, unix_ns % SECOND_NS, SECOND_NS);
    return xasprintf("%s%sZ", whole, buf_text(&fraction));
}

/* "Z", "+01:30", "+0130" or "+01". Only glibc's strptime takes them all. */
static bool parse_zone(const char *text, int64_t *east_seconds) {
    *east_seconds = 0;
    if (*text != '+' && *text != '-')
        return text_equal(text, "Z");
    const char *digits = text + 1;
    if (strspn(digits, "0123456789") < 2)
        return false;
    const char *minutes = digits[2] ? digits + 2 + (digits[2] == ':') : "00";
    if (strspn(minutes, "0123456789") != 2 || minutes[2] || *minutes > '5')
        return false;
    int64_t hours = (digits[0] - '0') * 10 + digits[1] - '0';
    *east_seconds = (*text == '-' ? -60 : 60) * (hours * 60 + strtol(minutes, NULL, 10));
    return true;
}

int time_parse(const char *text, int64_t *unix_ns, struct error *err) {
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%T", &parts);
    int64_t fraction = rest ? take_fraction(&rest, SECOND_NS) : 0;
    int64_t east_seconds = 0;
    bool is_time = rest && parse_zone(rest, &east_seconds);
    int64_t seconds = timegm(&parts) - east_seconds;
    if (!is_time || seconds >= INT64_MAX / SECOND_NS)
        return error_set(err, ERR_INVALID, "\"%s\" is not a time like 2030-01-31T12:00:00Z", text);
    *unix_ns = seconds < 0 ? 0 : seconds * SECOND_NS + fraction;
    return 0;
}

static const struct unit {
    const char *name;
    int64_t ns;
} units[] = {
    {"ms", MILLISECOND_NS}, {"µs", 1000},   {"us", 1000},     {"ns", 1},
    {"s", SECOND_NS},       {"h", HOUR_NS}, {"m", MINUTE_NS},
};

char *duration_format(int64_t ns) {
    AUTO_BUF struct buf out = {0};
    if (ns >= HOUR_NS)
        buf_printf(&out, "%" PRId64 "h", ns / HOUR_NS);
    if (ns >= MINUTE_NS)
        buf_printf(&out, "%" PRId64 "m", ns % HOUR_NS / MINUTE_NS);
    struct unit unit = {"s", SECOND_NS};
    for (size_t i = 0; ns > 0 && ns < unit.ns; i++)
        unit = units[i];
    ns = MAX(ns, 0) % MINUTE_NS;
    buf_printf(&out, "%" PRId64, ns / unit.ns);
    append_fraction(&out, ns % unit.ns, unit.ns);
    return xasprintf("%s%s", buf_text(&out), unit.name);
}

/* Adds one number with its unit to `total`. */
static bool take_term(const char **text, int64_t *total) {
    size_t number_len = strspn(*text, "0123456789.");
    for (const struct unit *unit = units; number_len && unit < units + ARRAY_SIZE(units); unit++) {
        const char *rest = text_after(*text + number_len, unit->name);
        if (!rest)
            continue;
        char *end;
        int64_t whole = strtoll(*text, &end, 10);
        const char *fraction_text = end;
        int64_t fraction = take_fraction(&fraction_text, unit->ns);
        bool is_number = fraction_text == *text + number_len;
        *text = rest;
        return is_number && !__builtin_mul_overflow(whole, unit->ns, &whole) &&
               !__builtin_add_overflow(*total, whole, total) &&
               !__builtin_add_overflow(*total, fraction, total);
    }
    return false;
}

int duration_parse(const char *text, int64_t *ns, struct error *err) {
    int64_t total = 0;
    const char *rest = text_equal(text, "0") ? "0s" : text;
    do {
        if (!take_term(&rest, &total))
            return error_set(err, ERR_INVALID, "\"%s\" is not a duration like 30s or 1h15m", text);
    } while (*rest);
    *ns = total;
    return 0;
}
