#include "cli/core/spec.h"

#include <strings.h>

#include "base/file.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/output.h"
#include "hcl/hcl.h"
#include "model/job/jobspec.h"
#include <unistd.h>

struct hcl_item *spec_load(const char *path, struct error *err) {
    AUTO_BUF struct buf text = {0};
    if (input_read(path, &text, err) < 0)
        return NULL;
    return hcl_parse(input_name(path), buf_span(&text), err);
}

static const struct job_field *find_field(const struct job_field *schema, const char *name) {
    JOB_FIELD_EACH(field, schema) {
        if ((field->name && text_equal(field->name, name)) || strcasecmp(field->key, name) == 0)
            return field;
    }
    return NULL;
}

static void normalize_api_keys(const struct job_field *schema, struct hcl_item *block) {
    VEC_EACH (struct hcl_item, item, &block->body) {
        if (json_is_array(block->value)) {
            normalize_api_keys(schema, item);
            continue;
        }
        const struct job_field *field = find_field(schema, item->name);
        if (field && field->name)
            text_replace(&item->name, field->name);
        if (field && field->body)
            normalize_api_keys(field->body, item);
    }
}

static bool is_ignorable(const struct job_field *schema, const struct hcl_item *item) {
    const struct job_field *field = find_field(schema, item->name);
    return field && (field->support == JOB_DROPPED || json_is_null(item->value) ||
                     (json_is_string(item->value) && !json_string_length(item->value)));
}

json_t *spec_read(const struct spec_format *format, struct hcl_item *file, struct error *err) {
    CLEANUP(strings_clear) struct strings warnings = {0};
    json_auto_t *spec = json_object();
    text_replace(&file->name, format->noun); /* for errors */
    normalize_api_keys(format->schema, file);
    VEC_EACH (struct hcl_item, item, &file->body) {
        if (is_ignorable(format->schema, item))
            continue;
        if (jobspec_read_item(format->schema, file, item, spec, &warnings, err) < 0 ||
            format->finish_item(item, spec, err) < 0)
            return NULL;
    }
    if (!*json_text_at(spec, format->is_known_by_id ? "ID" : "Name")) {
        hcl_error(file, err, "a %s needs %s = \"example\"", format->noun,
                  format->is_known_by_id ? "an id, like id" : "a name, like name");
        return NULL;
    }
    VEC_EACH (const char, warning, &warnings)
        print_problem("warning: %s", warning);
    return TAKE(spec);
}

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

const char *input_name(const char *path) {
    return text_equal(path, "-") ? "stdin" : path;
}

int input_read(const char *path, struct buf *out, struct error *err) {
    if (!text_equal(path, "-")) {
        if (file_read(path, HCL_MAX_BYTES, out, err) < 0)
            return -1;
    } else if (fd_read_all(STDIN_FILENO, HCL_MAX_BYTES, out, err) < 0) {
        return error_wrap(err, "%s", input_name(path));
    }
    if (text_after(buf_text(out), BYTE_ORDER_MARK))
        buf_consume(out, strlen(BYTE_ORDER_MARK));
    return 0;
}
