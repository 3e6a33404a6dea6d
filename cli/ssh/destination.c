#include "cli/ssh/destination.h"

#include <strings.h>

#include "base/record.h"
#include "base/text.h"
#include "cli/core/request.h"
#include "cli/exec/caller.h"
#include "http/url.h"

#define MIN_ID_DIGITS 8
#define NAME_KEY "" /* of the first part */

static int add_part(struct string_map *parts, const char *key, const char *escaped,
                    struct error *err) {
    AUTO_FREE char *value = url_unescape(span_of_text(escaped), false);
    if (!value || !*value)
        return error_set(err, ERR_INVALID, "a part is empty, or has a bad %% escape");
    if (string_map_get(parts, key))
        return error_set(err, ERR_INVALID, "%s is given twice", key);
    string_map_set(parts, key, value);
    return 0;
}

static int add_option(struct string_map *parts, char *text, struct error *err) {
    static const char *const keys[] = {"task", "group", "namespace", "region", "user"};
    const char *key = strsep(&text, "=");
    for (size_t i = 0; text && i < ARRAY_SIZE(keys); i++)
        if (text_equal(key, keys[i]))
            return add_part(parts, key, text, err);
    return error_set(err, ERR_INVALID,
                     "after a + comes task=, group=, namespace=, region= or user=");
}

static int parse_host(const char *host, const char *suffix, struct string_map *parts,
                      struct error *err) {
    AUTO_FREE char *ending = xasprintf(".%s", suffix);
    size_t len = strlen(host) - MIN(strlen(host), strlen(ending));
    if (strcasecmp(host + len, ending) != 0)
        return error_set(err, ERR_INVALID, "it does not end with %s", ending);
    AUTO_FREE char *text = xstrndup(host, len);
    char *rest = text;
    int result = add_part(parts, NAME_KEY, strsep(&rest, "+"), err);
    while (rest && result == 0)
        result = add_option(parts, strsep(&rest, "+"), err);
    return result;
}

static const char *part(const struct destination *destination, const char *key,
                        const char *otherwise) {
    const char *value = string_map_get(&destination->parts, key);
    return value ? value : otherwise;
}

static bool starts_an_id(const char *name) {
    return strspn(name, "0123456789abcdef") >= MIN_ID_DIGITS &&
           !name[strspn(name, "0123456789abcdef-")];
}

static void take_as_allocation(struct destination *destination) {
    json_object_del(destination->fields, "JobID");
    json_set_text(destination->fields, "AllocID", part(destination, NAME_KEY, ""));
    destination->may_be_allocation = false;
}

/* Asking first keeps a refused start out of the audit log. A token that may not ask tries the job,
 * and then the allocation. */
static void look_for_job(struct destination *destination, const char *name) {
    struct error err;
    json_auto_t *job = api_get(&destination->api, &err, "/v1/job/%s", name);
    destination->may_be_allocation = !job;
    if (!job && err.code == ERR_NOT_FOUND)
        take_as_allocation(destination);
}

int destination_init(struct destination *destination, const struct api *api,
                     const struct invocation *invocation, struct error *err) {
    const char *host = invocation->args.items[0];
    *destination = (struct destination){*api, .fields = json_object()};
    if (parse_host(host, flag_string(invocation, "suffix", DEFAULT_HOST_SUFFIX),
                   &destination->parts, err) < 0)
        return error_wrap(err, "the host name \"%s\"", host);
    destination->api.namespace = part(destination, "namespace", api->namespace);
    destination->api.region = part(destination, "region", api->region);
    const char *name = part(destination, NAME_KEY, "");
    json_set_text(destination->fields, "JobID", name);
    json_set_text(destination->fields, "Task", part(destination, "task", ""));
    json_set_text(destination->fields, "Group", part(destination, "group", ""));
    json_set_text(destination->fields, "User", part(destination, "user", ""));
    caller_read_flags(invocation, destination->fields);
    if (starts_an_id(name))
        look_for_job(destination, name);
    return 0;
}

void destination_deinit(struct destination *destination) {
    string_map_clear(&destination->parts);
    json_decref(destination->fields);
}

json_t *destination_claim(struct destination *destination, const void *who) {
    if (destination->picker)
        return NULL;
    if (!destination->is_picked)
        destination->picker = who;
    return json_deep_copy(destination->fields);
}

void destination_settle(struct destination *destination, const json_t *started) {
    destination->picker = NULL;
    destination->is_picked = true;
    json_object_del(destination->fields, "JobID");
    json_set_text(destination->fields, "AllocID", json_text_at(started, "AllocID"));
}

bool destination_release(struct destination *destination, const void *who,
                         const struct error *err) {
    if (destination->picker != who)
        return false;
    destination->picker = NULL;
    /* A refusal that names a missing right shows that the job was found. */
    if (!err || !destination->may_be_allocation ||
        !(err->code == ERR_NOT_FOUND ||
          (err->code == ERR_DENIED && !strstr(err->message, "needs"))))
        return false;
    take_as_allocation(destination);
    return true;
}
