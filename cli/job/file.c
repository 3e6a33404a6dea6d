#include "cli/job/file.h"

#include "base/record.h"
#include "cli/core/output.h"
#include "cli/core/spec.h"
#include "model/job/jobspec.h"

json_t *job_file_read(const struct invocation *invocation, struct error *err) {
    const char *path = invocation->args.items[0];
    CLEANUP(string_map_clear) struct string_map variables = {0};
    CLEANUP(strings_clear) struct strings warnings = {0};
    AUTO_BUF struct buf text = {0};
    if (flag_pairs(invocation, "var", &variables, err) < 0 || input_read(path, &text, err) < 0)
        return NULL;
    json_t *job = jobspec_parse(input_name(path), buf_span(&text), &variables, &warnings, err);
    VEC_EACH (const char, warning, &warnings)
        print_problem("warning: %s", warning);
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
