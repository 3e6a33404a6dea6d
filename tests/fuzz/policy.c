/* A policy's rules, and the decisions that follow from them. */
#include "auth/acl.h"
#include "tests/fuzz/fuzz.h"

static void decide(const struct acl *acl, struct buf *verdicts) {
    static const char *const names[] = {"default", "prod-web", "*"};
    const struct strings argv = {(char *[]){"ls", "-l", "/tmp", NULL}, 3};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        assert(!acl_allows(acl, CAP_NONE, names[i]) && !acl_allows(acl, CAP_MANAGEMENT, names[i]));
        for (enum capability capability = CAP_NONE; capability < CAP_COUNT; capability++)
            buf_append(verdicts, span_of_text(acl_allows(acl, capability, names[i]) ? "y" : "n"));
        buf_append(verdicts,
                   span_of_text(acl_allows_command(acl, names[i], "web", &argv) ? "y" : "n"));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FREE char *rules = text_of(span_of(data, size));
    const struct policy policy = {.name = "fuzz", .description = "", .rules = rules};
    CLEANUP(acl_freep) struct acl *acl = acl_new(false);
    AUTO_BUF struct buf once = {0}, twice = {0};
    struct error err;
    int added = acl_add_policy(acl, &policy, &err);
    decide(acl, &once);
    if (added < 0) {
        check_error(&err);
        assert(!strchr(buf_text(&once), 'y'));
        return 0;
    }
    added = acl_add_policy(acl, &policy, &err);
    decide(acl, &twice);
    assert(added == 0 && same_content(&once, &twice));
    return 0;
}
