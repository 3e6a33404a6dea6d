#include "model/job/jobspec.h"

#include <strings.h>

#include "base/record.h"
#include "base/text.h"
#include "model/job/refusals.h"
#include "model/job/schema.h"
#include "model/job/validate.h"

struct reader {
    struct scope scope;
    struct strings *warnings;
    struct strings *refusals; /* NULL to stop at the first error */
};

static int read_body(struct reader *reader, const struct job_field *schema, struct hcl_item *block,
                     json_t *into, struct error *err);

static const struct job_field *find_field(const struct job_field *schema,
                                          const struct hcl_item *block, const struct hcl_item *item,
                                          struct error *err) {
    CLEANUP(vec_clear) struct vec names = {0};
    JOB_FIELD_EACH(field, schema) {
        if (field->name && text_equal(field->name, item->name))
            return field;
        if (field->name)
            vec_push(&names, (char *)field->name);
    }
    vec_push(&names, NULL);
    AUTO_FREE char *hint = suggestion_for(item->name, (const char *const *)names.items);
    hcl_error(item, err, "\"%s\" does not belong in a %s block%s", item->name, block->name, hint);
    return NULL;
}

static json_t *list_at(json_t *object, const char *key) {
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_array());
    return json_object_get(object, key);
}

static int add_to_map(const struct job_field *field, const struct hcl_item *block, json_t *object,
                      json_t *into, struct error *err) {
    const char *label = block->labels.items[0];
    if (!json_object_get(into, field->key))
        json_object_set_new(into, field->key, json_object());
    json_t *map = json_object_get(into, field->key);
    if (json_object_get(map, label))
        return hcl_error(block, err, "%s \"%s\" is given twice", block->name, label);
    json_set_text(object, field->label_key, label);
    return json_object_set_nocheck(map, label, object);
}

static int read_block(struct reader *reader, const struct job_field *field, struct hcl_item *block,
                      json_t *into, struct error *err) {
    json_auto_t *object = json_object();
    size_t refused = reader->refusals ? reader->refusals->count : 0;
    if (read_body(reader, field->body, block, object, err) < 0)
        return -1;
    /* What is left of a block such as a template would be refused again, for what it now lacks. */
    if (reader->refusals && reader->refusals->count > refused && !field->label_key)
        return 0;
    if (field->is_map)
        return add_to_map(field, block, object, into, err);
    if (!field->is_list) {
        if (json_object_get(into, field->key))
            return hcl_error(block, err, "\"%s\" is given twice", block->name);
        return json_object_set(into, field->key, object);
    }
    const char *label = field->label_key ? block->labels.items[0] : NULL;
    if (label)
        json_set_text(object, field->label_key, label);
    /* Nomad picks any number for a port in DynamicPorts, whatever its Value. */
    if (field->key && text_equal(field->key, "DynamicPorts") && json_int_at(object, "Value"))
        return json_array_append(list_at(into, "ReservedPorts"), object);
    if (field->key)
        return json_array_append(list_at(into, field->key), object);
    return json_array_append_new(list_at(into, "TaskGroups"),
                                 json_pack("{ss s[O]}", "Name", label, "Tasks", object));
}

static int read_value(struct reader *reader, const struct job_field *field, struct hcl_item *item,
                      json_t *into, struct error *err) {
    if (scope_expand(&reader->scope, item, err) < 0)
        return -1;
    if (json_is_null(item->value))
        return 0;
    json_auto_t *value = hcl_value(item, field->type, err);
    if (!value)
        return -1;
    json_t *earlier = json_object_get(into, field->key);
    if (earlier && field->type == HCL_STRING_MAP)
        return json_object_update(earlier, value);
    if (earlier)
        return hcl_error(item, err, "\"%s\" is given twice", item->name);
    return json_object_set(into, field->key, value);
}

static int read_item(struct reader *reader, const struct job_field *field, struct hcl_item *item,
                     json_t *into, struct error *err) {
    if (field->is_sent)
        return read_value(reader, field, item, into, err);
    if (field->support != JOB_SUPPORTED &&
        (json_is_false(item->value) ||
         (json_is_integer(item->value) && !json_integer_value(item->value))))
        return 0;
    if (field->support == JOB_REFUSED)
        return hcl_error(item, err, JOB_REFUSED_FORMAT, item->name);
    if (field->support == JOB_IGNORED) {
        strings_adopt(reader->warnings, hcl_message(item, JOB_IGNORED_FORMAT, item->name));
        return 0;
    }
    if (!field->body)
        return read_value(reader, field, item, into, err);
    CLEANUP(vec_clear) struct vec blocks = {0};
    if (hcl_blocks(item, field->label_key ? 1 : 0, &blocks, err) < 0)
        return -1;
    VEC_EACH (struct hcl_item, block, &blocks)
        if (read_block(reader, field, block, into, err) < 0)
            return -1;
    return 0;
}

static int read_body(struct reader *reader, const struct job_field *schema, struct hcl_item *block,
                     json_t *into, struct error *err) {
    if (block->labels.count && strstr(block->labels.items[0], "${"))
        return hcl_error(block, err, "the name of a %s cannot hold ${...}", block->name);
    VEC_EACH (struct hcl_item, item, &block->body) {
        const struct job_field *field = find_field(schema, block, item, err);
        if (field && read_item(reader, field, item, into, err) == 0)
            continue;
        if (!reader->refusals || reader->refusals->count >= MAX_REFUSALS)
            return -1;
        refusals_add(reader->refusals, "%s", err->message);
    }
    return 0;
}

static struct hcl_item *find_job_block(struct hcl_item *file, struct error *err) {
    static const char *const names[] = {"job", "variable", "variables", "locals", NULL};
    CLEANUP(vec_clear) struct vec jobs = {0};
    VEC_EACH (struct hcl_item, item, &file->body) {
        const char *nearest = nearest_name(item->name, names);
        if (!nearest || !text_equal(nearest, item->name)) {
            AUTO_FREE char *hint = suggestion_for(item->name, names);
            hcl_error(item, err, "\"%s\" does not belong outside the job block%s", item->name,
                      hint);
            return NULL;
        }
        if (text_equal(item->name, "job") && hcl_blocks(item, 1, &jobs, err) < 0)
            return NULL;
    }
    if (jobs.count == 1)
        return jobs.items[0];
    hcl_error(jobs.count ? jobs.items[1] : file, err,
              "a job file holds exactly one block like job \"NAME\" { ... }");
    return NULL;
}

static bool is_api_member(const struct hcl_item *item) {
    return (json_is_string(item->value) && strcasecmp(item->name, "ID") == 0) ||
           (json_is_array(item->value) && strcasecmp(item->name, "TaskGroups") == 0);
}

/* The job of a file that is already in the API's form, or NULL. */
static json_t *find_api_job(struct hcl_item *file, struct error *err) {
    VEC_EACH (struct hcl_item, item, &file->body) {
        if (is_api_member(item))
            return hcl_value(file, HCL_OBJECT, err);
        if (strcasecmp(item->name, "Job") != 0 || !json_is_object(item->value))
            continue;
        VEC_EACH (struct hcl_item, member, &item->body)
            if (is_api_member(member))
                return json_incref(item->value);
    }
    return NULL;
}

static json_t *read_job(struct reader *reader, struct hcl_item *block, struct error *err) {
    json_auto_t *job = json_object();
    if (read_body(reader, job_schema, block, job, err) < 0)
        refusals_add(reader->refusals, "%s", err->message);
    const char *label = block->labels.items[0];
    json_object_update_missing_new(job, json_pack("{ss ss}", "ID", label, "Name", label));
    if (!reader->refusals->count)
        return TAKE(job);
    job_list_refusals(job, reader->refusals);
    refusals_error(reader->refusals, err);
    return NULL;
}

json_t *jobspec_parse(const char *filename, struct span text, const struct job_inputs *inputs,
                      struct strings *warnings, struct strings *refusals, struct error *err) {
    CLEANUP(hcl_freep) struct hcl_item *file = hcl_parse_with_references(filename, text, err);
    if (!file)
        return NULL;
    struct reader reader = {.warnings = warnings, .refusals = refusals};
    json_auto_t *job = find_api_job(file, err);
    struct hcl_item *block = job ? NULL : find_job_block(file, err);
    if ((!job && !block) || scope_load(&reader.scope, file, inputs, warnings, err) < 0)
        json_decref(TAKE(job));
    else if (block)
        job = read_job(&reader, block, err);
    scope_deinit(&reader.scope);
    return TAKE(job);
}

int jobspec_read_item(const struct job_field *schema, const struct hcl_item *block,
                      struct hcl_item *item, json_t *into, struct strings *warnings,
                      struct error *err) {
    struct reader reader = {.warnings = warnings};
    const struct job_field *field = find_field(schema, block, item, err);
    return field ? read_item(&reader, field, item, into, err) : -1;
}
