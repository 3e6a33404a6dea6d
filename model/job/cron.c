#include "model/job/cron.h"

#include <ctype.h>

#include "base/text.h"

#define FIRST_YEAR 1970
#define LAST_YEAR 2099
#define MIN_FIELDS 5
#define BLANKS " \t\r\n\f"
#define SUNDAY 0
#define SATURDAY 6

enum cron_field {
    SECOND,
    MINUTE,
    HOUR,
    DAY,
    MONTH,
    WEEKDAY,
    YEAR,
    FIELD_COUNT
};

static const char *const month_names[] = {"january",  "february", "march",  "april",     "may",
                                          "june",     "july",     "august", "september", "october",
                                          "november", "december", NULL};
static const char *const weekday_names[] = {"sunday",   "monday", "tuesday",  "wednesday",
                                            "thursday", "friday", "saturday", NULL};

static const struct {
    const char *name;
    int min, max;
    size_t offset;
    const char *const *value_names;
} fields[FIELD_COUNT] = {
    {"second", 0, 59, offsetof(struct cron, seconds), NULL},
    {"minute", 0, 59, offsetof(struct cron, minutes), NULL},
    {"hour", 0, 23, offsetof(struct cron, hours), NULL},
    {"day-of-month", 1, 31, offsetof(struct cron, days), NULL},
    {"month", 1, 12, offsetof(struct cron, months), month_names},
    {"day-of-week", SUNDAY, SATURDAY, offsetof(struct cron, weekdays), weekday_names},
    {"year", FIRST_YEAR, LAST_YEAR, offsetof(struct cron, years), NULL},
};

static const char *const aliases[][2] = {
    {"@yearly", "0 0 1 1 *"}, {"@annually", "0 0 1 1 *"}, {"@monthly", "0 0 1 * *"},
    {"@weekly", "0 0 * * 0"}, {"@daily", "0 0 * * *"},    {"@hourly", "0 * * * *"},
};

static void set_add(struct cron_set *set, int bit) {
    set->words[bit / 64] |= UINT64_C(1) << bit % 64;
}

static bool set_has(const struct cron_set *set, int64_t bit) {
    return set->words[bit / 64] >> bit % 64 & 1;
}

/* Parsing. */

/* -1 if there is none. */
static int take_number(const char **text) {
    size_t digits = strspn(*text, "0123456789");
    int number = digits && digits <= 4 ? (int)strtol(*text, NULL, 10) : -1;
    *text += digits;
    return number;
}

/* A number or a name that is in the field's range, or else -1. */
static int take_value(const char **text, enum cron_field field) {
    const char *const *names = fields[field].value_names;
    for (int i = 0; names && names[i]; i++) {
        if (strncmp(*text, names[i], 3) == 0) {
            *text = text_after(*text, names[i]) ?: *text + 3;
            return fields[field].min + i;
        }
    }
    int value = take_number(text);
    if (field == WEEKDAY && value == 7)
        return SUNDAY;
    return value >= fields[field].min && value <= fields[field].max ? value : -1;
}

/* Whether `entry` is one of the forms with L, W or #. */
static bool read_special_day(struct cron *cron, enum cron_field field, const char *entry) {
    const char *rest = entry;
    int value = take_value(&rest, field);
    if (field == DAY && text_equal(entry, "l"))
        cron->has_last_day = true;
    else if (field == DAY && text_equal(entry, "lw"))
        cron->has_last_workday = true;
    else if (field == DAY && value >= 0 && text_equal(rest, "w"))
        set_add(&cron->nearest_workdays, value - 1);
    else if (field == WEEKDAY && value >= 0 && text_equal(rest, "l"))
        set_add(&cron->last_weekdays, value);
    else if (field == WEEKDAY && value >= 0 && rest[0] == '#' && rest[1] >= '1' && rest[1] <= '5' &&
             !rest[2])
        set_add(&cron->nth_weekdays[rest[1] - '1'], value);
    else
        return false;
    return true;
}

/* "*", "?", "A" or "A-B"; all but "?" may have a "/STEP". */
static int read_range(struct cron *cron, enum cron_field field, const char *entry,
                      struct error *err) {
    const char *name = fields[field].name, *rest = entry;
    int min = fields[field].min, max = fields[field].max, first = min, last = max, step = 1;
    bool is_wildcard = text_equal(entry, "*") || text_equal(entry, "?");
    if (is_wildcard || text_after(entry, "*/")) {
        rest++;
    } else {
        first = take_value(&rest, field);
        last = *rest == '/' ? max : first;
        if (*rest == '-') {
            rest++;
            last = take_value(&rest, field);
            if (field == WEEKDAY && last == SUNDAY) /* in Nomad, "5-7" leaves Sunday out */
                last = SATURDAY;
        }
    }
    if (*rest == '/') {
        rest++;
        step = take_number(&rest);
    }
    if (*rest || first < 0 || last < 0 || step < 0)
        return error_set(err, ERR_INVALID,
                         "syntax error in %s field: '%.40s'; its values go from %d to %d", name,
                         entry, min, max);
    if (step < 1 || step > max)
        return error_set(err, ERR_INVALID, "invalid interval %.40s: a %s's step goes from 1 to %d",
                         entry, name, max);
    if (first > last)
        return error_set(err, ERR_INVALID, "the range '%.40s' in the %s field runs backward", entry,
                         name);
    for (int value = first; value <= last; value += step)
        set_add((struct cron_set *)((char *)cron + fields[field].offset), value - min);
    cron->takes_any_day |= is_wildcard && field == DAY;
    cron->takes_any_weekday |= is_wildcard && field == WEEKDAY;
    return 0;
}

static int read_field(struct cron *cron, enum cron_field field, char *text, struct error *err) {
    char *rest, *entry = strtok_r(text, ",", &rest);
    if (!entry)
        return error_set(err, ERR_INVALID, "the %s field is empty", fields[field].name);
    for (; entry; entry = strtok_r(NULL, ",", &rest))
        if (!read_special_day(cron, field, entry) && read_range(cron, field, entry, err) < 0)
            return -1;
    return 0;
}

static int parse_alias(const char *word, struct cron *cron, struct error *err) {
    for (size_t i = 0; i < ARRAY_SIZE(aliases); i++)
        if (text_equal(word, aliases[i][0]))
            return cron_parse(aliases[i][1], cron, err);
    return error_set(err, ERR_INVALID,
                     "'%.40s' is none of @yearly, @annually, @monthly, @weekly, @daily and @hourly",
                     word);
}

int cron_parse(const char *text, struct cron *cron, struct error *err) {
    AUTO_FREE char *copy = xstrdup(text);
    for (char *at = copy; *at; at++)
        *at = (char)tolower((uint8_t)*at);
    char *words[FIELD_COUNT], *rest;
    size_t count = 0; /* as in Nomad, whatever follows the seventh field is ignored */
    while (count < FIELD_COUNT && (words[count] = strtok_r(count ? NULL : copy, BLANKS, &rest)))
        count++;
    if (count && *words[0] == '@')
        return parse_alias(words[0], cron, err);
    if (count < MIN_FIELDS)
        return error_set(err, ERR_INVALID, "missing field(s): it has %zu, and needs 5, 6 or 7",
                         count);
    *cron = (struct cron){0};
    /* A sixth field is the year. Only with seven is the first the second. */
    size_t first = count == FIELD_COUNT ? SECOND : MINUTE;
    for (size_t field = SECOND; field < FIELD_COUNT; field++) {
        bool is_given = field >= first && field - first < count;
        if (is_given ? read_field(cron, field, words[field - first], err) < 0
                     : read_range(cron, field, field == SECOND ? "0" : "*", err) < 0)
            return -1;
    }
    return 0;
}

/* Matching. Days count from 1970, and a month is given by its first and last. */

/* It stays within the month. */
static int64_t nearest_workday(int64_t day, int64_t first, int64_t last) {
    if (weekday_of_day(day) == SATURDAY)
        return day > first ? day - 1 : day + 2;
    if (weekday_of_day(day) == SUNDAY)
        return day < last ? day + 1 : day - 2;
    return day;
}

static bool matches_day_of_month(const struct cron *cron, int64_t day, int64_t first,
                                 int64_t last) {
    for (int64_t near = MAX(day - 2, first); near <= MIN(day + 2, last); near++)
        if ((set_has(&cron->nearest_workdays, near - first) ||
             (cron->has_last_workday && near == last)) &&
            nearest_workday(near, first, last) == day)
            return true;
    return set_has(&cron->days, day - first) || (cron->has_last_day && day == last);
}

static bool matches_weekday(const struct cron *cron, int64_t day, int64_t first, int64_t last) {
    int weekday = weekday_of_day(day);
    return set_has(&cron->weekdays, weekday) ||
           set_has(&cron->nth_weekdays[(day - first) / 7], weekday) ||
           (day + 7 > last && set_has(&cron->last_weekdays, weekday));
}

/* If both fields for the day are restricted, either may match. */
static bool matches_day(const struct cron *cron, int64_t day, int64_t first, int64_t last) {
    return (cron->takes_any_day && cron->takes_any_weekday) ||
           (!cron->takes_any_day && matches_day_of_month(cron, day, first, last)) ||
           (!cron->takes_any_weekday && matches_weekday(cron, day, first, last));
}

/* The first second of a day, from `second` on, that matches; DAY_S or more if none does. */
static int64_t first_second(const struct cron *cron, int64_t second) {
    while (second < DAY_S) {
        if (!set_has(&cron->hours, second / 3600))
            second += 3600 - second % 3600;
        else if (!set_has(&cron->minutes, second / 60 % 60))
            second += 60 - second % 60;
        else if (!set_has(&cron->seconds, second % 60))
            second++;
        else
            break;
    }
    return second;
}

/* The first local time, from `from` on, that matches. */
static int64_t first_local_time(const struct cron *cron, int64_t from) {
    from = MAX(from, 0);
    for (int64_t year = year_of_day(from / DAY_S); year <= LAST_YEAR; year++) {
        for (int month = 1; month <= 12 && set_has(&cron->years, year - FIRST_YEAR); month++) {
            if (!set_has(&cron->months, month - 1))
                continue;
            int64_t first = day_of_date(year, month, 1), last = day_of_date(year, month + 1, 0);
            for (int64_t day = MAX(first, from / DAY_S); day <= last; day++) {
                int64_t second = matches_day(cron, day, first, last)
                                     ? first_second(cron, MAX(from - day * DAY_S, 0))
                                     : DAY_S;
                if (second < DAY_S)
                    return day * DAY_S + second;
            }
        }
    }
    return CRON_NEVER;
}

int64_t cron_next(const struct cron *cron, const struct time_zone *zone, int64_t after) {
    int64_t end = day_of_date(LAST_YEAR + 1, 1, 3) * DAY_S;
    for (int64_t from = MAX(MIN(after, end), -1) + 1; from < end;) {
        struct zone_period period = time_zone_period(zone, from);
        int64_t local = first_local_time(cron, from + period.east_s);
        if (local != CRON_NEVER && local - period.east_s < period.until)
            return local - period.east_s;
        /* Clocks that are soon set back may still show an earlier match. */
        if (period.until <= from + DAY_S)
            from = period.until;
        else if (local == CRON_NEVER)
            break;
        else /* no zone is two days from UTC, so the periods before that have no match */
            from = MAX(period.until, local - 2 * DAY_S);
    }
    return CRON_NEVER;
}
