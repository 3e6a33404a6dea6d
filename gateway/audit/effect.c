#include "gateway/audit/effect.h"

#include "base/text.h"

static bool only_reads(const struct endpoint *row) {
    if (row->read) /* even by PUT, as a plan is asked for */
        return true;
    for (size_t i = 0; i < ARRAY_SIZE(row->routes) && row->routes[i]; i++)
        if (!text_after(row->routes[i], "GET "))
            return false;
    return !row->write && (row->routes[0] || row->list);
}

enum effect effect_of_row(const struct endpoint *row) {
    /* Agents' calls are nobody's doing, and a row with `on_refused` writes a session's lines. */
    if (access_is_by_certificate(row->access) || row->on_refused)
        return EFFECT_NONE;
    if (row->is_audited_read)
        return EFFECT_READ;
    return only_reads(row) ? EFFECT_NONE : row->is_stop ? EFFECT_STOP : EFFECT_CHANGE;
}

/* In each table, the first rule that matches decides. */
struct rule {
    const char *path;
    enum effect effect;
};

static const struct rule get_rules[] = {
    {"/v1/var/*", EFFECT_READ},
    {"/v1/vars*", EFFECT_READ},
    {"/v1/operator/snapshot*", EFFECT_READ},
    {"/v1/agent/monitor*", EFFECT_READ},
    {"/v1/agent/keyring/list", EFFECT_READ},
    {"/v1/client/fs/*", EFFECT_READ},
    {"/v1/client/allocation/*/snapshot", EFFECT_READ},
    {"/v1/client/allocation/*/stats", EFFECT_NONE},
    {"/v1/client/allocation/*/checks", EFFECT_NONE},
    {"/v1/client/allocation/*/pause", EFFECT_NONE},
    {"/v1/client/stats", EFFECT_NONE},
    {"/v1/client/metadata", EFFECT_NONE},
    {"/v1/client/identity", EFFECT_NONE},
    /* Here Nomad acts whatever the method, or some versions do. */
    {"/v1/client/*", EFFECT_CHANGE},
    {"/v1/agent/keyring/*", EFFECT_CHANGE},
    {"/v1/operator/keyring/rotate*", EFFECT_CHANGE},
    {"*", EFFECT_NONE},
};

static const struct rule put_rules[] = {
    {"/v1/jobs/parse", EFFECT_NONE},
    {"/v1/jobs/statuses", EFFECT_NONE},
    {"/v1/job/*/plan", EFFECT_NONE},
    {"/v1/validate/job", EFFECT_NONE},
    {"/v1/search", EFFECT_NONE},
    {"/v1/search/fuzzy", EFFECT_NONE},
    {"/v1/allocation/*/stop", EFFECT_STOP},
    {"*", EFFECT_CHANGE},
};

static const struct rule delete_rules[] = {
    {"/v1/job/*/tag", EFFECT_CHANGE},       {"/v1/job/*", EFFECT_STOP},
    {"/v1/acl/token/*", EFFECT_STOP},       {"/v1/acl/policy/*", EFFECT_STOP},
    {"/v1/acl/role/*", EFFECT_STOP},        {"/v1/acl/binding-rule/*", EFFECT_STOP},
    {"/v1/acl/auth-method/*", EFFECT_STOP}, {"*", EFFECT_CHANGE},
};

static enum effect apply(const struct rule *rule, const char *path) {
    while (!text_matches(path, rule->path))
        rule++;
    return rule->effect;
}

enum effect effect_of_request(const char *method, const char *path) {
    if (text_equal(method, "GET") || text_equal(method, "HEAD"))
        return apply(get_rules, path);
    if (text_equal(method, "PUT") || text_equal(method, "POST"))
        return apply(put_rules, path);
    return text_equal(method, "DELETE") ? apply(delete_rules, path) : EFFECT_CHANGE;
}
