/* A policy's rules, read as orch's and as Nomad's, and the decisions that follow from them. */
#include "auth/acl.h"
#include "tests/fuzz/fuzz.h"

static void note(struct buf *verdicts, bool is_allowed) {
    buf_append(verdicts, span_of_text(is_allowed ? "y" : "n"));
}

static void decide(const struct acl *acl, struct buf *verdicts) {
    static const char *const names[] = {"default", "prod-web", "*"};
    const struct strings argv = {(char *[]){"ls", "-l", "/tmp", NULL}, 3};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        assert(!acl_allows(acl, CAP_NONE, names[i]) && !acl_allows(acl, CAP_MANAGEMENT, names[i]));
        for (enum capability capability = CAP_NONE; capability < CAP_COUNT; capability++) {
            bool everywhere = acl_allows(acl, capability, names[i]);
            bool in_web = acl_allows_in_job(acl, capability, names[i], "web");
            bool somewhere = acl_allows_in_job(acl, capability, names[i], ANY_JOB);
            bool can_be_orchs =
                capability_rows[capability].shorthands & IN_ORCH && !*acl_fault(acl);
            assert(everywhere <= in_web && in_web <= somewhere);
            assert(everywhere == somewhere || can_be_orchs);
            note(verdicts, everywhere);
            note(verdicts, in_web);
            note(verdicts, somewhere);
        }
        bool is_listed = acl_allows_command(acl, names[i], "web", &argv);
        assert(!is_listed || !*acl_fault(acl));
        note(verdicts, is_listed);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FREE char *rules = text_of(span_of(data, size));
    const struct policy policy = {.name = "fuzz", .description = "", .rules = rules};
    CLEANUP(acl_freep) struct acl *acl = acl_new(false);
    CLEANUP(acl_freep) struct acl *nomads = acl_new(false);
    AUTO_BUF struct buf once = {0}, twice = {0}, in_nomad = {0};
    struct error err;
    acl_add_nomad_policy(nomads, &policy);
    decide(nomads, &in_nomad);
    assert(acl_is_complete(nomads) || (*acl_fault(nomads) && !strchr(buf_text(&in_nomad), 'y')));
    int added = acl_add_policy(acl, &policy, &err);
    decide(acl, &once);
    if (added < 0) {
        check_error(&err);
        assert(!strchr(buf_text(&once), 'y'));
        return 0;
    }
    /* The same file means the same in both. */
    assert(*acl_fault(nomads) || same_content(&once, &in_nomad));
    added = acl_add_policy(acl, &policy, &err);
    decide(acl, &twice);
    assert(added == 0 && same_content(&once, &twice));
    return 0;
}
