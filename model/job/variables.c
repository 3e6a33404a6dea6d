#include "model/job/variables.h"

#include "base/record.h"
#include "base/text.h"

#define REFERENCE_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."
/* Locals that each use the next one twice would otherwise grow without bound. */
#define MAX_EXPANDED_BYTES (4 * HCL_MAX_BYTES)
#define BYTES_PER_LOOKUP 32
#define MAX_EXPANSION_DEPTH (2 * HCL_MAX_DEPTH)

static json_t *expand(struct scope *scope, json_t *value, int depth, struct error *err);

static int define(json_t *names, const struct hcl_item *at, const char *name, json_t *value,
                  struct error *err) {
    if (json_object_get(names, name))
        return hcl_error(at, err, "\"%s\" is defined twice", name);
    if (!value)
        return hcl_error(at, err, "expected %s = VALUE", name);
    return json_object_set(names, name, value);
}

static json_t *read_given(const char *name, const char *text, bool is_text, struct error *err) {
    if (is_text) {
        json_t *string = json_string(text);
        if (!string)
            error_set(err, ERR_INVALID, "-var %s is not valid UTF-8", name);
        return string;
    }
    AUTO_FREE char *source = xasprintf("-var %s", name);
    AUTO_FREE char *assignment = xasprintf("x=%s", text);
    CLEANUP(hcl_freep) struct hcl_item *parsed = hcl_parse(source, span_of_text(assignment), err);
    return parsed ? json_incref(((struct hcl_item *)parsed->body.items[0])->value) : NULL;
}

static int define_variable(struct scope *scope, const struct hcl_item *at, const char *name,
                           json_t *fallback, const char *type, const struct string_map *given,
                           struct error *err) {
    const char *text = string_map_get(given, name);
    if (!text && !fallback)
        return hcl_error(at, err, "variable \"%s\" has no default; set it with -var %s=VALUE", name,
                         name);
    bool is_text = type && !text_equal(type, "${any}")
                       ? text_equal(type, "${string}")
                       : !fallback || json_is_string(fallback) || json_is_null(fallback);
    json_auto_t *value =
        text ? read_given(name, text, is_text, err) : expand(scope, fallback, 0, err);
    if (!value)
        return hcl_error(at, err, "%s", err->message);
    return define(scope->variables, at, name, value, err);
}

static int load_variable(struct scope *scope, struct hcl_item *block,
                         const struct string_map *given, struct error *err) {
    json_t *fallback = NULL;
    const char *type = NULL;
    VEC_EACH (struct hcl_item, item, &block->body) {
        if (text_equal(item->name, "default"))
            fallback = item->value;
        else if (text_equal(item->name, "type"))
            type = json_string_value(item->value);
        else if (!text_equal(item->name, "description") && !text_equal(item->name, "sensitive"))
            return hcl_error(item, err, "a variable has default, type and description, not \"%s\"",
                             item->name);
    }
    return define_variable(scope, block, block->labels.items[0], fallback, type, given, err);
}

static int load_block(struct scope *scope, struct hcl_item *block, const struct string_map *given,
                      struct error *err) {
    if (block->labels.count)
        return load_variable(scope, block, given, err);
    VEC_EACH (struct hcl_item, item, &block->body) {
        int result = text_equal(block->name, "locals")
                         ? define(scope->locals, item, item->name, item->value, err)
                         : define_variable(scope, item, item->name, item->value, NULL, given, err);
        if (result < 0)
            return -1;
    }
    return 0;
}

static char *suggest_member(json_t *names, const char *typed) {
    CLEANUP(strings_clear) struct strings known = {0};
    for (void *at = json_object_iter(names); at; at = json_object_iter_next(names, at))
        strings_add(&known, json_object_iter_key(at));
    return suggestion_for(typed, (const char *const *)known.items);
}

int scope_load(struct scope *scope, struct hcl_item *file, const struct string_map *given,
               struct error *err) {
    scope->variables = json_object();
    scope->locals = json_object();
    CLEANUP(vec_clear) struct vec blocks = {0};
    VEC_EACH (struct hcl_item, item, &file->body) {
        bool is_labelled = text_equal(item->name, "variable");
        if ((is_labelled || text_equal(item->name, "variables") ||
             text_equal(item->name, "locals")) &&
            hcl_blocks(item, is_labelled, &blocks, err) < 0)
            return -1;
    }
    VEC_EACH (struct hcl_item, block, &blocks)
        if (load_block(scope, block, given, err) < 0)
            return -1;
    for (size_t i = 0; i < given->count; i++) {
        const char *name = given->pairs[i].key;
        if (json_object_get(scope->variables, name))
            continue;
        AUTO_FREE char *hint = suggest_member(scope->variables, name);
        return hcl_error(file, err, "-var sets \"%s\", which the file does not declare%s", name,
                         hint);
    }
    return 0;
}

void scope_deinit(struct scope *scope) {
    json_decref(scope->variables);
    json_decref(scope->locals);
}

/* "var.name", or "var.name.member" of an object. */
static json_t *look_up(struct scope *scope, const char *reference, int depth, struct error *err) {
    AUTO_FREE char *path = xstrdup(reference);
    char *rest = path;
    bool is_local = text_equal(strsep(&rest, "."), "local");
    json_auto_t *value = json_incref(is_local ? scope->locals : scope->variables);
    for (bool is_first = true; value && rest; is_first = false) {
        const char *name = strsep(&rest, ".");
        json_auto_t *owner = TAKE(value);
        json_t *member = json_object_get(owner, name);
        if (member) {
            value = is_first && is_local ? expand(scope, member, depth + 1, err)
                                         : json_deep_copy(member);
        } else {
            AUTO_FREE char *hint = suggest_member(owner, name);
            error_set(err, ERR_INVALID, "%s is not defined%s", reference, hint);
        }
    }
    if (value)
        scope->expanded_bytes += BYTES_PER_LOOKUP + json_dumpb(value, NULL, 0, JSON_ENCODE_ANY);
    return TAKE(value);
}

/* Steps over the "${...}" at `*text` and returns its value. */
static json_t *take_reference(struct scope *scope, const char **text, int depth,
                              struct error *err) {
    const char *start = *text + strlen("${");
    start += strspn(start, " ");
    size_t len = strspn(start, REFERENCE_CHARACTERS);
    const char *end = start + len + strspn(start + len, " ");
    if (!len || *end != '}') {
        error_set(err, ERR_INVALID,
                  "only a name such as var.x may stand in ${...}, not a function, index or "
                  "operator; write $${ for a literal ${");
        return NULL;
    }
    *text = end + 1;
    AUTO_FREE char *reference = xstrndup(start, len);
    if (text_after(reference, "var.") || text_after(reference, "local."))
        return look_up(scope, reference, depth, err);
    return json_sprintf("${%s}", reference);
}

static bool is_exhausted(const struct scope *scope, int depth, struct error *err) {
    if (depth > MAX_EXPANSION_DEPTH)
        return error_set(err, ERR_INVALID, "a local refers to itself, or locals nest too deeply");
    if (scope->expanded_bytes > MAX_EXPANDED_BYTES)
        return error_set(err, ERR_INVALID, "variables expand to more than %zu bytes",
                         MAX_EXPANDED_BYTES);
    return false;
}

static json_t *expand_string(struct scope *scope, const char *text, int depth, struct error *err) {
    AUTO_BUF struct buf out = {0};
    for (const char *at = text; *at;) {
        if (text_after(at, "$${") || text_after(at, "%%{")) {
            buf_append(&out, span_of(at + 1, 2));
            at += 3;
        } else if (text_after(at, "%{")) {
            error_set(err, ERR_INVALID,
                      "directives such as %%{if} are not supported; write %%%%{ for a literal %%{");
            return NULL;
        } else if (text_after(at, "${")) {
            bool is_first = at == text;
            json_auto_t *value = take_reference(scope, &at, depth, err);
            if (!value || is_exhausted(scope, depth, err))
                return NULL;
            if (is_first && !*at)
                return TAKE(value); /* alone, a reference keeps its type */
            AUTO_FREE char *part = hcl_scalar_text(value);
            if (!part) {
                error_set(err, ERR_INVALID, "a list, an object or null cannot be part of a string");
                return NULL;
            }
            buf_append(&out, span_of_text(part));
        } else {
            buf_append(&out, span_of(at++, 1));
        }
    }
    return json_string_nocheck(buf_text(&out));
}

static json_t *expand(struct scope *scope, json_t *value, int depth, struct error *err) {
    if (is_exhausted(scope, depth, err))
        return NULL;
    if (json_is_string(value))
        return expand_string(scope, json_string_value(value), depth, err);
    json_auto_t *copy = json_copy(value);
    size_t index;
    const char *key;
    json_t *part;
    json_array_foreach (value, index, part)
        if (json_array_set_new(copy, index, expand(scope, part, depth + 1, err)) < 0)
            return NULL;
    json_object_foreach (value, key, part)
        if (json_object_set_new(copy, key, expand(scope, part, depth + 1, err)) < 0)
            return NULL;
    return TAKE(copy);
}

int scope_expand(struct scope *scope, struct hcl_item *item, struct error *err) {
    VEC_EACH (struct hcl_item, child, &item->body)
        if (scope_expand(scope, child, err) < 0)
            return -1;
    if (!item->value)
        return 0;
    json_t *expanded = expand(scope, item->value, 0, err);
    if (!expanded)
        return hcl_error(item, err, "%s", err->message);
    json_decref(item->value);
    item->value = expanded;
    return 0;
}
