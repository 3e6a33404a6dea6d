#include "gateway/backend/orch/job_diff.h"

#include "base/text.h"
#include "gateway/backend/orch/render.h"

/* A job could otherwise make a diff far larger than itself. Past the first two, a block is shown as
 * one field. */
#define MAX_PATH_BYTES 128
#define MAX_TEXTS 256   /* of a job, a group or a task */
#define MAX_FIELDS 2000 /* in all */

static void flatten(json_t *value, const char *path, json_t *texts) {
    size_t size = json_object_size(value) + json_array_size(value), index;
    bool is_too_large =
        size && (strlen(path) > MAX_PATH_BYTES || json_object_size(texts) + size > MAX_TEXTS);
    if (is_too_large || json_is_number(value) || json_is_boolean(value)) {
        AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_SORT_KEYS | JSON_COMPACT);
        json_set_text(texts, path, text ?: "");
        return;
    }
    if (json_string_length(value))
        json_object_set_nocheck(texts, path, value);
    const char *key;
    json_t *part;
    json_object_foreach (value, key, part) {
        AUTO_FREE char *inner = *path ? xasprintf("%s[%s]", path, key) : xstrdup(key);
        flatten(part, inner, texts);
    }
    json_array_foreach (value, index, part) {
        AUTO_FREE char *inner = xasprintf("%s[%zu]", path, index);
        flatten(part, inner, texts);
    }
}

static json_t *texts_of(json_t *object) {
    static const char *const left_out[] = {"TaskGroups",   "Tasks",       "Version",
                                           "StartVersion", "Stable",      "SubmitTime",
                                           "CreateIndex",  "ModifyIndex", "JobModifyIndex"};
    json_auto_t *own = json_copy(object);
    for (size_t i = 0; i < ARRAY_SIZE(left_out); i++)
        json_object_del(own, left_out[i]);
    json_t *texts = json_object();
    flatten(own, "", texts);
    return texts;
}

static const char *type_of(const json_t *old, const json_t *new, bool differs) {
    return !old ? "Added" : !new ? "Deleted" : differs ? "Edited" : "None";
}

static void add_field(json_t *fields, const char *name, const json_t *olds, const json_t *news,
                      size_t *count) {
    const json_t *old = json_object_get(olds, name), *new = json_object_get(news, name);
    if (json_equal(old, new) || ++*count > MAX_FIELDS)
        return;
    json_t *field = json_pack("{ss}", "Type", type_of(old, new, true));
    json_set_text(field, "Name", name);
    json_set_text(field, "Old", json_text_at(olds, name));
    json_set_text(field, "New", json_text_at(news, name));
    json_array_append_new(fields, field);
}

static json_t *named(const json_t *list, const json_t *twin) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (text_equal(json_text_at(json_array_get(list, i), "Name"), json_text_at(twin, "Name")))
            return json_array_get(list, i);
    return NULL;
}

/* Of a job, a group or a task; either may be NULL. `part_keys` names the lists of each level below.
 */
static json_t *diff_of(json_t *old, json_t *new, const char *const *part_keys, size_t *count) {
    size_t earlier_count = *count;
    json_auto_t *olds = texts_of(old), *news = texts_of(new);
    json_t *fields = json_array(), *parts = json_array(), *each;
    const char *name;
    json_object_foreach (news, name, each)
        add_field(fields, name, olds, news, count);
    json_object_foreach (olds, name, each)
        if (!json_object_get(news, name))
            add_field(fields, name, olds, news, count);
    const char *key = *part_keys ?: "Objects";
    const char *const *inner_keys = *part_keys ? part_keys + 1 : part_keys;
    json_t *old_parts = json_object_get(old, key), *new_parts = json_object_get(new, key);
    size_t index;
    json_array_foreach (new_parts, index, each)
        json_array_append_new(parts, diff_of(named(old_parts, each), each, inner_keys, count));
    json_array_foreach (old_parts, index, each)
        if (!named(new_parts, each))
            json_array_append_new(parts, diff_of(each, NULL, inner_keys, count));
    bool differs = *count > earlier_count;
    return json_pack("{ss ss so so}", "Type", type_of(old, new, differs), "Name",
                     json_text_at(new ?: old, "Name"), "Fields", fields, key, parts);
}

static json_t *updates_in_words(const json_t *counts) {
    static const char *const words[][2] = {
        {"Ignore", "ignore"},
        {"Place", "create"},
        {"Migrate", "migrate"},
        {"Stop", "destroy"},
        {"InPlaceUpdate", "in-place update"},
        {"DestructiveUpdate", "create/destroy update"},
    };
    json_t *updates = json_object();
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        json_object_set(updates, words[i][1], json_object_get(counts, words[i][0]));
    return updates;
}

json_t *job_diff(const struct job *old, const struct job *job, const json_t *updates) {
    json_auto_t *before = old ? encode_job(old) : NULL, *after = encode_job(job);
    json_t *diff = diff_of(before, after, (const char *const[]){"TaskGroups", "Tasks", NULL},
                           &(size_t){0}),
           *group;
    json_set_text(diff, "ID", job->id);
    size_t index;
    json_array_foreach (json_object_get(diff, "TaskGroups"), index, group)
        json_object_set_new(
            group, "Updates",
            updates_in_words(json_object_get(updates, json_text_at(group, "Name"))));
    return diff;
}
