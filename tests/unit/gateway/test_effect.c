/* Which calls are audited. */
#include "base/text.h"
#include "gateway/audit/effect.h"
#include "gateway/server.h"
#include "stream/native.h"
#include "tests/unit/store/fixture.h"

static bool is_among(const char *text, const char *const *patterns) {
    while (*patterns && !text_matches(text, *patterns))
        patterns++;
    return *patterns;
}

/* A `run` or `ask_node` handler could do anything, so a new one must be audited or named here. */
static void test_a_row_is_left_out_only_if_it_is_known_to_be_harmless(void **state) {
    static const char *const harmless[] = {"Agent.Metrics",     "ClientAllocations.Stats",
                                           "ClientStats.Stats", "ClientAllocations.Checks",
                                           "CSIVolume.List*",   NULL};
    static const char *const sessions[] = {EXEC_METHOD, ATTACH_METHOD, "Exec.Action",
                                           "Session.Kill", NULL};
    static const char *const stops[] = {"ACL.Delete*", "AccessRequest.Revoke", "Alloc.Stop",
                                        "Job.Deregister", NULL};
    CLEANUP(vec_clear) struct vec rows = {0};
    server_list_endpoints(&rows);
    VEC_EACH (const struct endpoint, row, &rows) {
        enum effect effect = effect_of_row(row);
        bool may_be_left_out = access_is_by_certificate(row->access) || row->read || row->list ||
                               is_among(row->method, harmless) || is_among(row->method, sessions);
        if (!effect && !may_be_left_out)
            fail_msg("%s is not audited", row->method);
        if ((effect == EFFECT_STOP) != is_among(row->method, stops))
            fail_msg("%s is wrong about being a stop", row->method);
        if (effect == EFFECT_READ && row->write)
            fail_msg("%s writes", row->method);
        /* What a stream has resolved would be out of date after a wait for the disk. */
        if (effect == EFFECT_CHANGE && row->is_stream)
            fail_msg("%s is a stream, but neither a read nor a session", row->method);
    }
}

/* A row and Nomad serve the same route in different regions, or with `http = false`. */
static void test_a_row_is_audited_as_its_routes_are_when_they_pass(void **state) {
    CLEANUP(vec_clear) struct vec rows = {0};
    server_list_endpoints(&rows);
    VEC_EACH (const struct endpoint, row, &rows)
        for (size_t i = 0; i < ARRAY_SIZE(row->routes) && row->routes[i]; i++) {
            const char *route = row->routes[i], *path = strchr(route, '/');
            AUTO_FREE char *method = xstrndup(route, strcspn(route, " "));
            if (!row->on_refused && !row->is_served_locally &&
                effect_of_request(method, path) != effect_of_row(row))
                fail_msg("%s and %s disagree", route, row->method);
        }
}

static void test_a_passed_request_is_a_change_unless_it_is_known_to_be_none(void **state) {
    static const struct {
        const char *method, *path;
        enum effect effect;
    } cases[] = {
        {"GET", "/v1/services", EFFECT_NONE},
        {"GET", "/ui/jobs", EFFECT_NONE},
        {"HEAD", "/v1/var/a/b", EFFECT_READ},
        {"GET", "/v1/vars", EFFECT_READ},
        {"GET", "/v1/client/fs/cat/id", EFFECT_READ},
        {"GET", "/v1/client/allocation/id/snapshot", EFFECT_READ},
        {"GET", "/v1/agent/monitor/export", EFFECT_READ},
        {"GET", "/v1/client/allocation/id/restart", EFFECT_CHANGE},
        {"HEAD", "/v1/client/allocation/id/signal", EFFECT_CHANGE},
        {"GET", "/v1/client/of-tomorrow", EFFECT_CHANGE},
        {"GET", "/v1/agent/keyring/install", EFFECT_CHANGE},
        {"POST", "/v1/jobs/parse", EFFECT_NONE},
        {"POST", "/v1/job/web/plan", EFFECT_NONE},
        {"POST", "/v1/job/plan", EFFECT_CHANGE},
        {"PUT", "/v1/var/job/web/plan", EFFECT_CHANGE},
        {"PUT", "/v1/of-tomorrow", EFFECT_CHANGE},
        {"PATCH", "/v1/search", EFFECT_CHANGE},
        {"POST", "/v1/allocation/id/stop", EFFECT_STOP},
        {"DELETE", "/v1/job/web/plan", EFFECT_STOP},
        {"DELETE", "/v1/job/web/versions/good/tag", EFFECT_CHANGE},
        {"DELETE", "/v1/var/a", EFFECT_CHANGE},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        if (effect_of_request(cases[i].method, cases[i].path) != cases[i].effect)
            fail_msg("%s %s", cases[i].method, cases[i].path);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_row_is_left_out_only_if_it_is_known_to_be_harmless),
        cmocka_unit_test(test_a_row_is_audited_as_its_routes_are_when_they_pass),
        cmocka_unit_test(test_a_passed_request_is_a_change_unless_it_is_known_to_be_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
