#include "model/job/time_zone.h"

#include <ctype.h>
#include <dirent.h>

#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"

#define ZONE_FOLDER "/usr/share/zoneinfo/"
#define MAX_FOLDER_DEPTH 3
#define MAX_FILE_BYTES (64 * KIB)
#define HEADER_BYTES 44
#define LOCAL_TYPE_BYTES 6
#define HISTORY_START 1577836800 /* 2020 */
#define HOUR_S 3600
#define MAX_EAST_S (26 * HOUR_S)

/* "Mm.w.d/time": that weekday in that week of the month, where week 5 is the last. */
struct yearly_change {
    int64_t month, week, weekday, local_s;
};

struct time_zone {
    int64_t first_east_s;
    /* From the last transition on, the clocks may follow a yearly rule. */
    bool has_rule;
    int64_t standard_east_s, summer_east_s;
    struct yearly_change to_summer, to_standard;
    size_t count;
    struct transition {
        int64_t time, east_s;
    } transitions[];
};

int64_t day_of_date(int64_t year, int64_t month, int64_t day) {
    /* In years that start with March, the leap day comes last. */
    int64_t years = year - (month <= 2), months = (month + 9) % 12;
    return years * 365 + years / 4 - years / 100 + years / 400 + (153 * months + 2) / 5 + day -
           719469;
}

int64_t year_of_day(int64_t day) {
    int64_t year = 1971 + day / 365;
    while (day_of_date(year, 1, 1) > day)
        year--;
    return year;
}

int weekday_of_day(int64_t day) {
    return (int)((day % 7 + 11) % 7);
}

/* The rule at the end of a file, in the syntax of the variable TZ. */

static bool take_char(const char **text, char wanted) {
    bool is_there = **text == wanted;
    *text += is_there;
    return is_there;
}

static bool take_number(const char **text, int64_t min, int64_t max, int64_t *number) {
    size_t digits = strspn(*text, "0123456789");
    *number = digits && digits <= 3 ? strtol(*text, NULL, 10) : -1;
    *text += digits;
    return *number >= min && *number <= max;
}

static bool take_abbreviation(const char **text) {
    const char *start = *text;
    if (take_char(text, '<')) {
        *text += strcspn(*text, ">");
        return take_char(text, '>');
    }
    while (isalpha((uint8_t) * *text))
        ++*text;
    return *text > start;
}

static bool take_time(const char **text, int64_t max_hours, int64_t *time_s) {
    int64_t sign = !take_char(text, '+') && take_char(text, '-') ? -1 : 1;
    int64_t hours, minutes = 0, seconds = 0;
    bool is_time = take_number(text, 0, max_hours, &hours) &&
                   (!take_char(text, ':') || take_number(text, 0, 59, &minutes)) &&
                   (!take_char(text, ':') || take_number(text, 0, 59, &seconds));
    *time_s = sign * (hours * HOUR_S + minutes * 60 + seconds);
    return is_time;
}

/* TZ also has forms that count the days of the year, which no zone uses. */
static bool take_change(const char **text, struct yearly_change *change) {
    change->local_s = 2 * HOUR_S;
    return take_char(text, ',') && take_char(text, 'M') &&
           take_number(text, 1, 12, &change->month) && take_char(text, '.') &&
           take_number(text, 1, 5, &change->week) && take_char(text, '.') &&
           take_number(text, 0, 6, &change->weekday) &&
           (!take_char(text, '/') || take_time(text, 167, &change->local_s));
}

static bool read_rule(struct time_zone *zone, const char *text) {
    int64_t west_s;
    if (!take_char(&text, '\n'))
        return false;
    if (*text == '\n')
        return true;
    if (!take_abbreviation(&text) || !take_time(&text, 24, &west_s))
        return false;
    if (*text == '\n')
        return true;
    zone->has_rule = true;
    zone->standard_east_s = -west_s;
    west_s -= HOUR_S;
    if (!take_abbreviation(&text) || (*text != ',' && !take_time(&text, 24, &west_s)))
        return false;
    zone->summer_east_s = -west_s;
    return take_change(&text, &zone->to_summer) && take_change(&text, &zone->to_standard) &&
           *text == '\n';
}

/* The parts of one of a file's two blocks of data. */
struct block {
    struct span times, type_numbers, types;
};

static bool take_block(struct span *file, size_t time_bytes, struct block *block) {
    struct span header = span_take(file, HEADER_BYTES);
    if (header.len < HEADER_BYTES || memcmp(header.data, "TZif", 4) != 0 || header.data[4] < '2')
        return false;
    uint64_t flags = load_be(header.data + 20, 4) + load_be(header.data + 24, 4),
             leaps = load_be(header.data + 28, 4), times = load_be(header.data + 32, 4),
             types = load_be(header.data + 36, 4), letters = load_be(header.data + 40, 4);
    uint64_t unused_bytes = letters + leaps * (time_bytes + 4) + flags;
    if (!types || times * (time_bytes + 1) + types * LOCAL_TYPE_BYTES + unused_bytes > file->len)
        return false;
    block->times = span_take(file, times * time_bytes);
    block->type_numbers = span_take(file, times);
    block->types = span_take(file, types * LOCAL_TYPE_BYTES);
    span_take(file, unused_bytes);
    return true;
}

static bool read_offset(const struct block *block, size_t type, int64_t *east_s) {
    if (type >= block->types.len / LOCAL_TYPE_BYTES)
        return false;
    *east_s = (int32_t)load_be(block->types.data + type * LOCAL_TYPE_BYTES, 4);
    return *east_s >= -MAX_EAST_S && *east_s <= MAX_EAST_S;
}

static int64_t time_at(const struct block *block, size_t index) {
    return (int64_t)load_be(block->times.data + index * 8, 8);
}

struct time_zone *time_zone_parse(struct span file) {
    struct block block;
    if (!take_block(&file, 4, &block) || !take_block(&file, 8, &block))
        return NULL;
    size_t past = 0, count = block.type_numbers.len;
    while (past < count && time_at(&block, past) < HISTORY_START)
        past++;
    AUTO_FREE struct time_zone *zone =
        xcalloc(1, sizeof(*zone) + (count - past) * sizeof(struct transition));
    if (!read_offset(&block, past ? block.type_numbers.data[past - 1] : 0, &zone->first_east_s))
        return NULL;
    for (size_t i = past; i < count; i++) {
        struct transition *transition = &zone->transitions[zone->count++];
        transition->time = time_at(&block, i);
        if ((i && transition->time <= time_at(&block, i - 1)) ||
            !read_offset(&block, block.type_numbers.data[i], &transition->east_s))
            return NULL;
    }
    AUTO_FREE char *rule = xstrndup((const char *)file.data, file.len);
    return read_rule(zone, rule) ? TAKE(zone) : NULL;
}

static int64_t time_of_change(const struct yearly_change *change, int64_t year, int64_t east_s) {
    int64_t first = day_of_date(year, change->month, 1);
    int64_t day = first + (change->weekday + 7 - weekday_of_day(first)) % 7 + change->week * 7 - 7;
    if (day >= day_of_date(year, change->month + 1, 1))
        day -= 7;
    return day * DAY_S + change->local_s - east_s;
}

/* The next change tells which of the two offsets it ends. */
static struct zone_period period_by_rule(const struct time_zone *zone, int64_t time) {
    struct zone_period period = {.until = INT64_MAX};
    int64_t this_year = year_of_day(time / DAY_S);
    for (int64_t year = this_year - 1; year <= this_year + 2; year++) {
        int64_t summer = time_of_change(&zone->to_summer, year, zone->standard_east_s),
                standard = time_of_change(&zone->to_standard, year, zone->summer_east_s);
        if (summer > time && summer < period.until)
            period = (struct zone_period){zone->standard_east_s, summer};
        if (standard > time && standard < period.until)
            period = (struct zone_period){zone->summer_east_s, standard};
    }
    return period;
}

struct zone_period time_zone_period(const struct time_zone *zone, int64_t time) {
    int64_t east_s = zone->first_east_s;
    for (size_t i = 0; i < zone->count; i++) {
        if (zone->transitions[i].time > time)
            return (struct zone_period){east_s, zone->transitions[i].time};
        east_s = zone->transitions[i].east_s;
    }
    return zone->has_rule ? period_by_rule(zone, time) : (struct zone_period){east_s, INT64_MAX};
}

static struct tree zones; /* by name */
static bool is_loaded;

/* `prefix` is "" or ends with a slash. Zones' names start with a capital. What does not, such as
 * "localtime" and "right", depends on the host or counts leap seconds. */
static void load_folder(const char *prefix, int depth) {
    AUTO_FREE char *folder_path = xasprintf(ZONE_FOLDER "%s", prefix);
    DIR *folder = depth < MAX_FOLDER_DEPTH ? opendir(folder_path) : NULL;
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (!isupper((uint8_t)*entry->d_name))
            continue;
        AUTO_FREE char *name = xasprintf("%s%s", prefix, entry->d_name);
        AUTO_FREE char *path = xasprintf(ZONE_FOLDER "%s", name);
        AUTO_BUF struct buf file = {0};
        struct error ignored;
        if (file_read(path, MAX_FILE_BYTES, &file, &ignored) == 0) {
            tree_put(&zones, name, time_zone_parse(buf_span(&file)));
        } else {
            AUTO_FREE char *inner = xasprintf("%s/", name);
            load_folder(inner, depth + 1);
        }
    }
    closedir(folder);
}

void time_zones_load(void) {
    if (!is_loaded)
        load_folder("", 0);
    is_loaded = true;
}

const struct time_zone *time_zone_named(const char *name, struct error *err) {
    static const struct time_zone utc;
    if (!*name || text_equal(name, "UTC"))
        return &utc;
    time_zones_load();
    const struct time_zone *zone = tree_get(&zones, name);
    if (!zone)
        error_set(err, ERR_INVALID, "Invalid time zone \"%.128s\": %s", name,
                  zones.count ? "it is no name like Europe/Berlin from " ZONE_FOLDER
                              : ZONE_FOLDER " has no zones; install tzdata, and restart orch");
    return zone;
}
