#include "cli/job/file.h"

#include "base/file.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/output.h"
#include "cli/core/spec.h"
#include "model/job/jobspec.h"

extern char **environ; // NOLINT(readability-redundant-declaration): POSIX has it in no header

/* As in Nomad, a relative path starts at the working directory, not at the job file. */
static int read_named_file(const char *path, struct buf *out, struct error *err) {
    const char *home = getenv("HOME");
    AUTO_FREE char *whole =
        home && text_after(path, "~/") ? xasprintf("%s%s", home, path + 1) : xstrdup(path);
    return file_read(whole, HCL_MAX_BYTES, out, err);
}

static int gather_inputs(const struct invocation *invocation, struct job_inputs *inputs,
                         struct error *err) {
    for (char **entry = environ; *entry; entry++) {
        const char *pair = text_after(*entry, VARIABLE_PREFIX);
        const char *equals = pair ? strchr(pair, '=') : NULL;
        AUTO_FREE char *name = equals ? xstrndup(pair, (size_t)(equals - pair)) : NULL;
        if (name)
            string_map_set(&inputs->environment, name, equals + 1);
    }
    VEC_EACH (const char, path, flag_list(invocation, "var-file")) {
        AUTO_BUF struct buf text = {0};
        if (file_read(path, HCL_MAX_BYTES, &text, err) < 0)
            return error_wrap(err, "-var-file");
        struct hcl_item *file = hcl_parse_with_references(path, buf_span(&text), err);
        if (!file)
            return -1;
        vec_push(&inputs->files, file);
    }
    return flag_pairs(invocation, "var", &inputs->flags, err);
}

json_t *job_file_read(const struct invocation *invocation, struct error *err) {
    const char *path = invocation->args.items[0];
    CLEANUP(job_inputs_clear) struct job_inputs inputs = {.read_file = read_named_file};
    CLEANUP(strings_clear) struct strings warnings = {0};
    CLEANUP(strings_clear) struct strings refusals = {0};
    AUTO_BUF struct buf text = {0};
    if (gather_inputs(invocation, &inputs, err) < 0 || input_read(path, &text, err) < 0)
        return NULL;
    json_t *job =
        jobspec_parse(input_name(path), buf_span(&text), &inputs, &warnings, &refusals, err);
    VEC_EACH (const char, warning, &warnings)
        print_problem("warning: %s", warning);
    if (refusals.count > 1) {
        VEC_EACH (const char, refusal, &refusals)
            print_problem("%s", refusal);
        error_set(err, ERR_INVALID, "%s is refused for these %zu reasons", input_name(path),
                  refusals.count);
    }
    return job;
}

void job_file_print_warnings(const json_t *response) {
    const char *lines = json_text_at(response, "Warnings");
    while (*(lines += strspn(lines, "\n\t* "))) {
        int len = (int)strcspn(lines, "\n");
        if (lines[len - 1] != ':') /* not the heading, "2 warnings:" */
            print_problem("warning: %.*s", len, lines);
        lines += len;
    }
}

struct api job_file_destination(const struct api *api, const json_t *job) {
    struct api within = api_within(api, job);
    if (*json_text_at(job, "Region"))
        within.region = json_text_at(job, "Region");
    return within;
}

const char *job_file_id(const json_t *job) {
    return json_text_at(job, *json_text_at(job, "ID") ? "ID" : "Name");
}
