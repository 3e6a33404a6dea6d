#include "tests/unit/unit.h"

#include <time.h>

#include "base/clock.h"
#include "model/job/periodic.h"

static int64_t at(const char *text) {
    struct error err;
    int64_t ns;
    assert_int_equal(time_parse(text, &ns, &err), 0);
    return ns / SECOND_NS;
}

struct launches {
    const char *cron;
    const char *times[5]; /* where to start, then the launches; "never" ends them */
};

static void assert_launches(const char *zone_name, const struct launches *cases, size_t count) {
    struct error err;
    const struct time_zone *zone = time_zone_named(zone_name, &err);
    assert_non_null(zone);
    for (const struct launches *each = cases; each < cases + count; each++) {
        struct cron cron;
        if (cron_parse(each->cron, &cron, &err) < 0)
            fail_msg("%s: %s", each->cron, err.message);
        for (size_t i = 1; i < ARRAY_SIZE(each->times) && each->times[i]; i++) {
            int64_t next = cron_next(&cron, zone, at(each->times[i - 1]));
            if (next != (strcmp(each->times[i], "never") ? at(each->times[i]) : CRON_NEVER))
                fail_msg("%s: %jd is not %s", each->cron, (intmax_t)next, each->times[i]);
        }
    }
}

#define DAY(date) date "T00:00:00Z"

static void test_cron_reads_every_form(void **state) {
    static const struct launches cases[] = {
        {"*/20 * * * *", {"2026-12-31T23:39:59Z", "2026-12-31T23:40:00Z", DAY("2027-01-01")}},
        {"*/15 * * * * *", {DAY("2027-01-01"), "2027-01-01T00:15:00Z"}},
        {"*/15 * * * * * *", {DAY("2027-01-01"), "2027-01-01T00:00:15Z"}},
        {" 05,,50/9\t3-7/4 * * ?\r\n",
         {"2027-01-01T03:05:00Z", "2027-01-01T03:50:00Z", "2027-01-01T03:59:00Z",
          "2027-01-01T07:05:00Z"}},
        {"0 0 1 Feb-april/2 *", {DAY("2027-01-01"), DAY("2027-02-01"), DAY("2027-04-01")}},
        {"0 0 ? * SAT,7", {DAY("2027-01-01"), DAY("2027-01-02"), DAY("2027-01-03")}},
        {"0 0 * * 5-7", {DAY("2027-01-01"), DAY("2027-01-02"), DAY("2027-01-08")}},
        {"0 0 13 * friday", {DAY("2027-01-08"), DAY("2027-01-13"), DAY("2027-01-15")}},
        {"0 0 L * *", {DAY("2028-01-31"), DAY("2028-02-29"), DAY("2028-03-31")}},
        {"0 0 LW * *", {DAY("2027-01-01"), DAY("2027-01-29"), DAY("2027-02-26")}},
        {"0 0 1W * *",
         {DAY("2027-04-01"), DAY("2027-05-03"), DAY("2027-06-01"), DAY("2027-07-01"),
          DAY("2027-08-02")}},
        {"0 0 31w * *", {DAY("2027-06-01"), DAY("2027-07-30"), DAY("2027-08-31")}},
        {"0 0 * * friL", {DAY("2027-01-01"), DAY("2027-01-29"), DAY("2027-02-26")}},
        {"0 0 * * 0#5", {DAY("2027-01-01"), DAY("2027-01-31"), DAY("2027-05-30")}},
        {"0 0 29 2 * 2090-2099",
         {DAY("2027-01-01"), DAY("2092-02-29"), DAY("2096-02-29"), "never"}},
        {"0 0 30 2 *", {DAY("2027-01-01"), "never"}},
        {"@yearly", {DAY("2027-01-01"), DAY("2028-01-01")}},
        {"@annually", {DAY("2099-01-01"), "never"}},
        {"@monthly", {DAY("2027-01-01"), DAY("2027-02-01")}},
        {"@weekly", {DAY("2027-01-01"), DAY("2027-01-03")}},
        {"@daily", {DAY("2027-01-01"), DAY("2027-01-02")}},
        {"@hourly", {DAY("2027-01-01"), "2027-01-01T01:00:00Z"}},
    };
    assert_launches("", cases, ARRAY_SIZE(cases));
}

static void test_cron_skips_a_time_that_clocks_skip_and_repeats_one_that_they_repeat(void **state) {
    static const struct launches cases[] = {
        {"30 2 * * *", {"2027-03-13T02:30:00-05", "2027-03-15T02:30:00-04"}},
        {"30 1 * * *",
         {"2027-11-06T01:30:00-04", "2027-11-07T01:30:00-04", "2027-11-07T01:30:00-05",
          "2027-11-08T01:30:00-05"}},
        {"30 1 7 11 * 2027", {"2027-11-07T01:30:00-04", "2027-11-07T01:30:00-05", "never"}},
        {"0 12 4 7 * 2080", {DAY("2027-01-01"), "2080-07-04T12:00:00-04"}},
    };
    assert_launches("America/New_York", cases, ARRAY_SIZE(cases));
}

static clock_t cost_of_far_match(const char *zone_name, const char *match) {
    const struct launches far = {"0 0 29 2 * 2027/2,2096", {DAY("2027-01-01"), match}};
    assert_launches(zone_name, &far, 1); /* loads the zones */
    clock_t start = clock();
    for (int i = 0; i < 100; i++)
        assert_launches(zone_name, &far, 1);
    return clock() - start;
}

static void test_cron_does_not_search_again_for_each_change_of_the_clocks(void **state) {
    assert_in_range(cost_of_far_match("Europe/Berlin", "2096-02-29T00:00:00+01"), 0,
                    10 * cost_of_far_match("UTC", DAY("2096-02-29")));
}

static void test_cron_names_what_is_wrong(void **state) {
    static const char *const cases[][2] = {
        {"", "missing field"},
        {"* * * *", "it has 4"},
        {"60 * * * *", "minute field: '60'"},
        {"* 24 * * *", "hour field"},
        {"* * 0 * *", "day-of-month field"},
        {"* * * janu *", "month field"},
        {"* * * * 8", "day-of-week field"},
        {"* * * * 1#6", "day-of-week field"},
        {"* * * * L", "day-of-week field"},
        {"0 0 0 * * ?", "day-of-month field"},
        {"* * * * * 2100", "year field"},
        {"*/60 * * * *", "invalid interval */60"},
        {"*/0 * * * *", "invalid interval"},
        {"?/2 * * * *", "minute field"},
        {"1- * * * *", "minute field"},
        {"* 22-2 * * *", "runs backward"},
        {", * * * *", "is empty"},
        {"@reboot", "none of @yearly"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct cron cron;
        struct error err;
        assert_int_equal(cron_parse(cases[i][0], &cron, &err), -1);
        assert_contains(err.message, cases[i][1]);
    }
}

static int64_t east_by_libc(int64_t time) {
    struct tm parts;
    return localtime_r(&(time_t){time}, &parts)->tm_gmtoff;
}

static void test_time_zones_agree_with_the_c_library(void **state) {
    static const char *const names[] = {
        "Europe/Berlin",     "Europe/Dublin",    "America/Nuuk",   "America/Santiago",
        "Africa/Casablanca", "Asia/Jerusalem",   "Asia/Kathmandu", "Australia/Lord_Howe",
        "Pacific/Chatham",   "Antarctica/Troll", "Etc/GMT+12",     "America/Indiana/Knox"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        struct error err;
        const struct time_zone *zone = time_zone_named(names[i], &err);
        assert_non_null(zone);
        setenv("TZ", names[i], true);
        tzset();
        for (int64_t time = at(DAY("2020-01-01")), end = at(DAY("2100-01-01")); time < end;) {
            struct zone_period period = time_zone_period(zone, time);
            assert_int_equal(period.east_s, east_by_libc(time));
            time = MIN(period.until, time + 30 * DAY_S);
            assert_int_equal(period.east_s, east_by_libc(time - 1));
        }
    }
}

static void test_time_zone_name_is_no_path(void **state) {
    static const char *const names[] = {"/usr/share/zoneinfo/UTC",
                                        "Europe/../UTC",
                                        "./UTC",
                                        "Europe",
                                        "localtime",
                                        "right/UTC",
                                        "Local"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        struct error err;
        assert_null(time_zone_named(names[i], &err));
        assert_contains(err.message, "Invalid time zone");
    }
}

#define NOON 1800014400 /* a whole hour */
#define HOUR 3600
#define NONE 0

static struct periodic hourly = {.is_enabled = true, .cron = "@hourly", .time_zone = ""};
static const struct job hourly_job = {.periodic = &hourly,
                                      .submit_time_ns = (NOON - 10) * SECOND_NS};

/* The time in the name of the launch that is made at `now`. */
static int64_t launch_at(struct launch_history *history, const struct job *job, int64_t now) {
    struct error err;
    int64_t due;
    assert_int_equal(launch_history_advance(history, job, now, &due, &err), 0);
    return due <= now ? due : NONE;
}

static void test_missed_launches_are_made_up_by_one(void **state) {
    CLEANUP(launch_history_freep) struct launch_history *history = record_new(&launch_history_type);
    assert_int_equal(launch_at(history, &hourly_job, NOON + 3), NOON);
    assert_int_equal(launch_at(history, &hourly_job, NOON + 3), NONE);
    for (int64_t late = NOON + 5 * HOUR + 7; late < NOON + 500 * HOUR; late += 5 * HOUR) {
        assert_int_equal(launch_at(history, &hourly_job, late), late);
        assert_int_equal(launch_at(history, &hourly_job, late + 1), NONE);
    }
    assert_in_range(history->done.count, 1, 16);
}

static void test_jumps_of_the_clock_neither_repeat_launches_nor_end_them(void **state) {
    CLEANUP(launch_history_freep) struct launch_history *history = record_new(&launch_history_type);
    const struct job *job = &hourly_job;
    assert_int_equal(launch_at(history, job, NOON), NOON);
    assert_int_equal(launch_at(history, job, NOON - 5), NONE);
    assert_int_equal(launch_at(history, job, NOON), NONE);
    /* Ahead, where one launch stands for the next and those after it, and back again. */
    assert_int_equal(launch_at(history, job, NOON + 3 * HOUR - 9), NOON + 3 * HOUR - 9);
    assert_int_equal(launch_at(history, job, NOON + 3 * HOUR), NOON + 3 * HOUR);
    assert_int_equal(launch_at(history, job, NOON + HOUR), NONE);
    assert_int_equal(launch_at(history, job, NOON + 2 * HOUR), NOON + 2 * HOUR);
    assert_int_equal(launch_at(history, job, NOON + 3 * HOUR), NONE);
    assert_int_equal(launch_at(history, job, NOON + 4 * HOUR), NOON + 4 * HOUR);
}

static void test_only_a_new_schedule_or_a_new_start_drops_a_missed_launch(void **state) {
    CLEANUP(launch_history_freep) struct launch_history *history = record_new(&launch_history_type);
    struct job job = hourly_job;
    assert_int_equal(launch_at(history, &job, NOON - 1), NONE);
    job.submit_time_ns = (NOON + 1) * SECOND_NS;
    assert_int_equal(launch_at(history, &job, NOON + 2), NOON);
    job.stop = true;
    assert_int_equal(launch_at(history, &job, NOON + HOUR), NONE);
    job = (struct job){
        .periodic = &hourly, .start_version = 3, .submit_time_ns = (NOON + HOUR + 1) * SECOND_NS};
    assert_int_equal(launch_at(history, &job, NOON + HOUR + 2), NONE);
    job.periodic = &(struct periodic){.is_enabled = true, .cron = "1 * * * *", .time_zone = ""};
    job.submit_time_ns += 100 * SECOND_NS;
    assert_int_equal(launch_at(history, &job, NOON + HOUR + 102), NONE);
    assert_int_equal(launch_at(history, &job, NOON + 2 * HOUR + 60), NOON + 2 * HOUR + 60);
}

static void test_an_outage_is_not_made_up_again_when_the_clock_is_corrected(void **state) {
    CLEANUP(launch_history_freep) struct launch_history *history = record_new(&launch_history_type);
    const struct job *job = &hourly_job;
    int64_t boot = NOON + 5 * HOUR + 600, later = NOON + 10 * HOUR + 600;
    assert_int_equal(launch_at(history, job, NOON), NOON);
    assert_int_equal(launch_at(history, job, boot + 20 * HOUR), boot + 20 * HOUR);
    assert_int_equal(launch_at(history, job, boot + 30), NONE);
    assert_int_equal(launch_at(history, job, NOON + 6 * HOUR), NOON + 6 * HOUR);
    assert_int_equal(launch_at(history, job, later), later); /* another outage */
}

static void test_a_stop_is_not_made_up_when_the_clock_falls_before_the_new_start(void **state) {
    CLEANUP(launch_history_freep) struct launch_history *history = record_new(&launch_history_type);
    int64_t start = NOON + 5 * HOUR + 600;
    const struct job again = {
        .periodic = &hourly, .start_version = 2, .submit_time_ns = start * SECOND_NS};
    assert_int_equal(launch_at(history, &hourly_job, NOON), NOON);
    assert_int_equal(launch_at(history, &again, start), NONE);
    assert_int_equal(launch_at(history, &again, start - 2), NONE);
    assert_int_equal(launch_at(history, &again, NOON + 6 * HOUR), NOON + 6 * HOUR);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_cron_reads_every_form),
        cmocka_unit_test(test_cron_skips_a_time_that_clocks_skip_and_repeats_one_that_they_repeat),
        cmocka_unit_test(test_cron_does_not_search_again_for_each_change_of_the_clocks),
        cmocka_unit_test(test_cron_names_what_is_wrong),
        cmocka_unit_test(test_time_zones_agree_with_the_c_library),
        cmocka_unit_test(test_time_zone_name_is_no_path),
        cmocka_unit_test(test_missed_launches_are_made_up_by_one),
        cmocka_unit_test(test_jumps_of_the_clock_neither_repeat_launches_nor_end_them),
        cmocka_unit_test(test_only_a_new_schedule_or_a_new_start_drops_a_missed_launch),
        cmocka_unit_test(test_an_outage_is_not_made_up_again_when_the_clock_is_corrected),
        cmocka_unit_test(test_a_stop_is_not_made_up_when_the_clock_falls_before_the_new_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
