#include "model/job/variables.h"

#include "base/record.h"
#include "base/text.h"
#include "hcl/constraint.h"
#include "model/job/schema.h"

#define SPACE " \t\n"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
/* Locals that each use the next one twice would otherwise grow without bound. */
#define MAX_EXPANDED_BYTES (4 * HCL_MAX_BYTES)
#define BYTES_PER_LOOKUP 32
#define MAX_EXPANSION_DEPTH (2 * HCL_MAX_DEPTH)

static json_t *expand(struct scope *scope, json_t *value, int depth, struct error *err);

void job_inputs_clear(struct job_inputs *inputs) {
    string_map_clear(&inputs->environment);
    VEC_EACH (struct hcl_item, file, &inputs->files)
        hcl_free(file);
    vec_clear(&inputs->files);
    string_map_clear(&inputs->flags);
}

static int define(json_t *names, const struct hcl_item *at, const char *name, json_t *value,
                  struct error *err) {
    if (json_object_get(names, name))
        return hcl_error(at, err, "\"%s\" is defined twice", name);
    if (!value)
        return hcl_error(at, err, "expected %s = VALUE", name);
    return json_object_set(names, name, value);
}

struct variable {
    const char *name;
    json_t *type; /* NULL if neither it nor a default is declared */
    json_t *value;
};

static void variable_deinit(struct variable *variable) {
    json_decref(variable->type);
    json_decref(variable->value);
}

/* Takes `value`, which is NULL if `err` is set. */
static int assign(struct variable *variable, json_t *value, struct error *err) {
    json_auto_t *given = value;
    json_decref(variable->value);
    variable->value =
        given && variable->type ? hcl_convert(given, variable->type, err) : json_incref(given);
    return variable->value ? 0 : -1;
}

static json_t *expand_constant(json_t *value, struct error *err) {
    return value ? expand(&(struct scope){.is_constant = true}, value, 0, err) : NULL;
}

/* `prefix` and the variable's name say where the text is from. */
static int assign_text(struct variable *variable, const struct string_map *texts,
                       const char *prefix, struct error *err) {
    const char *text = string_map_get(texts, variable->name);
    if (!text)
        return 0;
    AUTO_FREE char *source = xasprintf("%s%s", prefix, variable->name);
    const char *type = variable->type ? json_string_value(variable->type) : "string";
    bool is_literal = type && (text_equal(type, "string") || text_equal(type, "number"));
    json_auto_t *value =
        is_literal ? json_string(text) : hcl_parse_expression(source, span_of_text(text), err);
    if (!value)
        return is_literal ? error_set(err, ERR_INVALID, "%s is not valid UTF-8", source) : -1;
    return assign(variable, is_literal ? TAKE(value) : expand_constant(value, err), err) < 0
               ? error_wrap(err, "%s", source)
               : 0;
}

static int assign_from_file(struct variable *variable, const struct hcl_item *file,
                            struct error *err) {
    bool is_set = false;
    VEC_EACH (const struct hcl_item, item, &file->body) {
        if (!text_equal(item->name, variable->name))
            continue;
        if (is_set)
            return hcl_error(item, err, "\"%s\" is given twice", item->name);
        is_set = true;
        json_t *value =
            file->is_json ? json_incref(item->value) : expand_constant(item->value, err);
        if (assign(variable, value, err) < 0)
            return hcl_error(item, err, "%s: %s", item->name, err->message);
    }
    return 0;
}

/* Takes `type`. It and `fallback` may be NULL. */
static int define_variable(struct scope *scope, const struct hcl_item *at, const char *name,
                           json_t *fallback, json_t *type, struct error *err) {
    CLEANUP(variable_deinit) struct variable variable = {.name = name, .type = type};
    if (fallback && assign(&variable, expand(scope, fallback, 0, err), err) < 0)
        return hcl_error(at, err, "the default of \"%s\": %s", name, err->message);
    if (json_is_string(type) && text_equal(json_string_value(type), "any"))
        json_decref(TAKE(variable.type));
    if (!variable.type && fallback && !json_is_null(fallback))
        variable.type = hcl_constraint_of(variable.value);
    if (assign_text(&variable, &scope->inputs->environment, VARIABLE_PREFIX, err) < 0)
        return hcl_error(at, err, "%s", err->message);
    VEC_EACH (const struct hcl_item, file, &scope->inputs->files)
        if (assign_from_file(&variable, file, err) < 0)
            return -1;
    if (assign_text(&variable, &scope->inputs->flags, "-var ", err) < 0)
        return hcl_error(at, err, "%s", err->message);
    if (!variable.value)
        return hcl_error(at, err, "variable \"%s\" has no default; set it with -var %s=VALUE", name,
                         name);
    return define(scope->variables, at, name, variable.value, err);
}

static int load_variable(struct scope *scope, struct hcl_item *block, struct strings *warnings,
                         struct error *err) {
    json_t *fallback = NULL;
    json_auto_t *type = NULL;
    VEC_EACH (struct hcl_item, item, &block->body) {
        if (text_equal(item->name, "default")) {
            fallback = item->value;
        } else if (text_equal(item->name, "type")) {
            json_decref(type);
            if (!(type = hcl_constraint_parse(item->value, err)))
                return hcl_error(item, err, "%s", err->message);
        } else if (text_equal(item->name, "validation")) {
            strings_adopt(warnings, hcl_message(item, JOB_IGNORED_FORMAT, item->name));
        } else if (!text_equal(item->name, "description") && !text_equal(item->name, "sensitive")) {
            return hcl_error(item, err, "a variable has default, type and description, not \"%s\"",
                             item->name);
        }
    }
    return define_variable(scope, block, block->labels.items[0], fallback, TAKE(type), err);
}

static int load_block(struct scope *scope, struct hcl_item *block, struct strings *warnings,
                      struct error *err) {
    if (block->labels.count)
        return load_variable(scope, block, warnings, err);
    VEC_EACH (struct hcl_item, item, &block->body) {
        int result = text_equal(block->name, "locals")
                         ? define(scope->locals, item, item->name, item->value, err)
                         : define_variable(scope, item, item->name, item->value, NULL, err);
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

/* `setter` is the flag that sets `name`. */
static int check_declared(const struct scope *scope, const struct hcl_item *at, const char *setter,
                          const char *name, struct error *err) {
    if (json_object_get(scope->variables, name))
        return 0;
    AUTO_FREE char *hint = suggest_member(scope->variables, name);
    return hcl_error(at, err, "%s sets \"%s\", which the job does not declare%s", setter, name,
                     hint);
}

/* The environment is not checked: it may hold the variables of other jobs. */
static int check_inputs(const struct scope *scope, const struct hcl_item *job_file,
                        struct error *err) {
    VEC_EACH (const struct hcl_item, file, &scope->inputs->files)
        VEC_EACH (const struct hcl_item, item, &file->body)
            if (check_declared(scope, item, "-var-file", item->name, err) < 0)
                return -1;
    const struct string_map *flags = &scope->inputs->flags;
    for (size_t i = 0; i < flags->count; i++)
        if (check_declared(scope, job_file, "-var", flags->pairs[i].key, err) < 0)
            return -1;
    return 0;
}

int scope_load(struct scope *scope, struct hcl_item *file, const struct job_inputs *inputs,
               struct strings *warnings, struct error *err) {
    VEC_EACH (const struct hcl_item, values, &inputs->files)
        VEC_EACH (const struct hcl_item, item, &values->body)
            if (!item->value)
                return hcl_error(item, err, "a -var-file holds only lines like NAME = VALUE");
    scope->inputs = inputs;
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
        if (load_block(scope, block, warnings, err) < 0)
            return -1;
    return check_inputs(scope, file, err);
}

void scope_deinit(struct scope *scope) {
    json_decref(scope->variables);
    json_decref(scope->locals);
}

/* Steps over the brackets at `*text` and returns the value between them. */
static json_t *take_argument(struct scope *scope, const char **text, int depth, struct error *err) {
    size_t len = hcl_bracketed_length(*text);
    json_auto_t *written = len ? hcl_parse_expression("", span_of(*text + 1, len - 2), err) : NULL;
    *text += len;
    if (written)
        return expand(scope, written, depth + 1, err);
    error_set(err, ERR_INVALID, "expected one value in the brackets");
    return NULL;
}

static json_t *call_file(struct scope *scope, const char **text, int depth, struct error *err) {
    json_auto_t *path = take_argument(scope, text, depth, err);
    AUTO_BUF struct buf content = {0};
    if (!path)
        return NULL;
    json_t *string = NULL;
    if (!json_is_string(path))
        error_set(err, ERR_INVALID, "file() takes a path");
    else if (!scope->inputs || !scope->inputs->read_file)
        error_set(err, ERR_INVALID, "file() is not available here");
    else if (scope->inputs->read_file(json_string_value(path), &content, err) < 0)
        error_wrap(err, "file()");
    else if (strlen(buf_text(&content)) != content.len ||
             !(string = json_string(buf_text(&content))))
        error_set(err, ERR_INVALID, "file(): %s is not UTF-8 text", json_string_value(path));
    return string;
}

static json_t *member_of(json_t *owner, const char *name, const char *expression,
                         struct error *err) {
    int64_t index;
    json_t *member = json_is_array(owner) && text_to_int(name, 0, INT32_MAX, &index)
                         ? json_array_get(owner, (size_t)index)
                         : json_object_get(owner, name);
    if (!member) {
        AUTO_FREE char *hint = suggest_member(owner, name);
        error_set(err, ERR_INVALID, "%s is not defined%s", expression, hint);
    }
    return json_incref(member);
}

/* Steps over ".name" or "[key]", and returns the name or key, to free. */
static char *take_key(struct scope *scope, const char **text, int depth, struct error *err) {
    if (**text == '.') {
        size_t len = strspn(++*text, NAME_CHARACTERS);
        *text += len;
        return xstrndup(*text - len, len);
    }
    json_auto_t *value = take_argument(scope, text, depth, err);
    char *key = hcl_scalar_text(value);
    if (value && !key)
        error_set(err, ERR_INVALID, "an index is a number or a string");
    return key;
}

/* Steps over what follows "var" or "local": its name, and any members and indexes. */
static json_t *look_up(struct scope *scope, const char *expression, const char **text, int depth,
                       struct error *err) {
    bool is_local = text_after(expression, "local");
    json_auto_t *value = json_incref(is_local ? scope->locals : scope->variables);
    for (bool is_first = true; **text == '.' || **text == '['; is_first = false) {
        AUTO_FREE char *key = take_key(scope, text, depth, err);
        json_auto_t *owner = TAKE(value);
        json_auto_t *member = key ? member_of(owner, key, expression, err) : NULL;
        value =
            member && is_first && is_local ? expand(scope, member, depth + 1, err) : TAKE(member);
        if (!value)
            return NULL;
    }
    return json_deep_copy(value);
}

static json_t *refuse_expression(struct error *err) {
    error_set(err, ERR_INVALID,
              "only a name such as var.x, an index or file() may stand in ${...}, and no operator; "
              "write $${ for a literal ${");
    return NULL;
}

static json_t *evaluate(struct scope *scope, const char *expression, int depth, struct error *err) {
    AUTO_FREE char *name = xstrndup(expression, strspn(expression, NAME_CHARACTERS));
    const char *rest = expression + strlen(name), *call = rest + strspn(rest, SPACE);
    json_auto_t *value = NULL;
    if (*name && *call == '(') {
        if (!text_equal(name, "file")) {
            error_set(err, ERR_INVALID, "the function %s() is not supported", name);
            return NULL;
        }
        rest = call;
        value = call_file(scope, &rest, depth, err);
    } else if ((text_equal(name, "var") || text_equal(name, "local")) &&
               (*rest == '.' || *rest == '[')) {
        value = look_up(scope, expression, &rest, depth, err);
    } else if (*name && !expression[strspn(expression, NAME_CHARACTERS ".")]) {
        return json_sprintf("${%s}", expression);
    } else {
        return refuse_expression(err);
    }
    if (!value)
        return NULL;
    scope->expanded_bytes += BYTES_PER_LOOKUP + json_dumpb(value, NULL, 0, JSON_ENCODE_ANY);
    return *rest ? refuse_expression(err) : TAKE(value);
}

/* Whether a value from outside the job may hold this "${...}". A word without quotes is read as a
 * reference that fills its string, so such a one must look like a name that a node knows. */
static bool is_for_node(const char *expression, bool fills_string) {
    if (!fills_string)
        return !text_after(expression, "var.") && !text_after(expression, "local.");
    return text_after(expression, "NOMAD_") || text_after(expression, "node.") ||
           text_after(expression, "attr.") || text_after(expression, "meta.") ||
           !expression[strspn(expression, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")];
}

/* Steps over the "${...}" at `*text` and returns its value. */
static json_t *take_reference(struct scope *scope, const char **text, bool is_first, int depth,
                              struct error *err) {
    size_t len = hcl_bracketed_length(*text + 1);
    if (!len || (*text)[len] != '}')
        return refuse_expression(err);
    const char *start = *text + strlen("${"), *end = *text + len;
    *text = end + 1;
    start += strspn(start, SPACE);
    while (end > start && strchr(SPACE, end[-1]))
        end--;
    AUTO_FREE char *expression = xstrndup(start, (size_t)(end - start));
    if (!scope->is_constant)
        return evaluate(scope, expression, depth, err);
    if (is_for_node(expression, is_first && !**text))
        return json_sprintf("${%s}", expression);
    error_set(err, ERR_INVALID, "text needs double quotes, and $${ for a literal ${");
    return NULL;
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
            json_auto_t *value = take_reference(scope, &at, is_first, depth, err);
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
    json_auto_t *copy = json_is_object(value) ? json_object() : json_copy(value);
    size_t index;
    const char *key;
    json_t *part;
    json_array_foreach (value, index, part)
        if (json_array_set_new(copy, index, expand(scope, part, depth + 1, err)) < 0)
            return NULL;
    json_object_foreach (value, key, part) {
        json_auto_t *expanded_key = expand_string(scope, key, depth + 1, err);
        AUTO_FREE char *name = hcl_scalar_text(expanded_key);
        if (expanded_key && !name)
            error_set(err, ERR_INVALID, "a list, an object or null cannot be a key");
        if (!name ||
            json_object_set_new_nocheck(copy, name, expand(scope, part, depth + 1, err)) < 0)
            return NULL;
    }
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
