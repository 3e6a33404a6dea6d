#include "node/task/plugin/schema.h"

#include <inttypes.h>

#include "base/text.h"
#include "hcl/hcl.h"
#include "node/task/plugin/value_type.h"

/* A block's schema is applied once for each such block, so small inputs can ask for much. A unit
 * is a spec, a comparison of names, or a byte of a type or a literal. */
#define MAX_WORK 1000000

/* Where a spec is applied. */
struct scope {
    const json_t *body; /* an object, or NULL */
    const char *path;   /* of the body */
    const char *key;    /* in the nearest Object: the name for a spec that gives none */
    int depth;
    size_t *work;
};

static json_t *apply(const Schema__Spec *spec, struct scope scope, struct error *err);

static int spend(struct scope scope, size_t work, struct error *err) {
    *scope.work += work;
    if (scope.depth > HCL_MAX_DEPTH)
        return error_set(err, ERR_PROTOCOL, "nested more than %d levels deep", HCL_MAX_DEPTH);
    return *scope.work > MAX_WORK ? error_set(err, ERR_PROTOCOL, "too large for these settings")
                                  : 0;
}

static const char *declared_name(const Schema__Spec *spec) {
    switch (spec->kind_case) {
    case SCHEMA__SPEC__KIND_ATTR:
        return spec->attr->name;
    case SCHEMA__SPEC__KIND_BLOCK_ATTRS:
        return spec->block_attrs->name;
    case SCHEMA__SPEC__KIND_BLOCK:
        return spec->block->name;
    case SCHEMA__SPEC__KIND_BLOCK_LIST:
        return spec->block_list->name;
    case SCHEMA__SPEC__KIND_BLOCK_SET:
        return spec->block_set->name;
    case SCHEMA__SPEC__KIND_BLOCK_MAP:
        return spec->block_map->name;
    default:
        return NULL;
    }
}

/* The setting that the spec reads, or NULL if it reads none itself. */
static const char *setting_name(const Schema__Spec *spec, struct scope scope) {
    const char *name = declared_name(spec);
    return name && !*name ? scope.key : name;
}

/* The settings that the spec reads from one body. Also finds the parts that it lacks. */
static int collect_names(const Schema__Spec *spec, struct scope scope, struct strings *names,
                         struct error *err) {
    scope.depth++;
    if (!spec || spec->kind_case == SCHEMA__SPEC__KIND__NOT_SET)
        return error_set(err, ERR_PROTOCOL, "a spec is missing, or of an unknown kind");
    const char *name = setting_name(spec, scope);
    if (spend(scope, 1 + strlen(scope.key) + (name ? strlen(name) : 0), err) < 0)
        return -1;
    if (name && !*name)
        return error_set(err, ERR_PROTOCOL, "a setting has no name");
    if (name) {
        strings_add(names, name);
    } else if (spec->kind_case == SCHEMA__SPEC__KIND_OBJECT) {
        for (size_t i = 0; i < spec->object->n_members; i++) {
            scope.key = spec->object->members[i]->key;
            if (collect_names(spec->object->members[i]->value, scope, names, err) < 0)
                return -1;
        }
    } else if (spec->kind_case == SCHEMA__SPEC__KIND_ARRAY) {
        for (size_t i = 0; i < spec->array->n_values; i++)
            if (collect_names(spec->array->values[i], scope, names, err) < 0)
                return -1;
    } else if (spec->kind_case == SCHEMA__SPEC__KIND_WITH_DEFAULT) {
        if (collect_names(spec->with_default->primary, scope, names, err) < 0)
            return -1;
        return collect_names(spec->with_default->fallback, scope, names, err);
    }
    return 0;
}

/* Unknown names come first: a misspelt one explains why a required one is missing. */
static json_t *apply_to_body(const Schema__Spec *spec, const json_t *body, const char *path,
                             struct scope outer, struct error *err) {
    struct scope scope = {body, path, "", outer.depth, outer.work};
    CLEANUP(strings_clear) struct strings names = {0};
    if (collect_names(spec, scope, &names, err) < 0 ||
        spend(scope, names.count * MIN(names.count, json_object_size(body)), err) < 0 ||
        value_check_keys(body, &names, path, err) < 0)
        return NULL;
    return apply(spec, scope, err);
}

static int compare_members(const void *a, const void *b) {
    return strcmp((*(Schema__Member *const *)a)->key, (*(Schema__Member *const *)b)->key);
}

static json_t *apply_object(const Schema__Object *object, struct scope scope, struct error *err) {
    CLEANUP(vec_clear) struct vec members = {0};
    for (size_t i = 0; i < object->n_members; i++)
        vec_push(&members, object->members[i]);
    if (members.count)
        qsort(members.items, members.count, sizeof(void *), compare_members);
    json_auto_t *result = json_object();
    VEC_EACH (const Schema__Member, member, &members) {
        scope.key = member->key;
        json_t *value = apply(member->value, scope, err);
        if (!value)
            return NULL;
        if (json_object_set_new(result, member->key, value) < 0) {
            error_set(err, ERR_PROTOCOL, "a key is not UTF-8");
            return NULL;
        }
    }
    return TAKE(result);
}

static json_t *apply_array(const Schema__Array *array, struct scope scope, struct error *err) {
    json_auto_t *result = json_array();
    for (size_t i = 0; i < array->n_values; i++)
        if (json_array_append_new(result, apply(array->values[i], scope, err)) < 0)
            return NULL;
    return TAKE(result);
}

static json_t *apply_default(const Schema__Default *spec, struct scope scope, struct error *err) {
    json_t *value = apply(spec->primary, scope, err);
    return json_is_null(value) ? apply(spec->fallback, scope, err) : value;
}

static json_t *apply_literal(const Schema__Literal *spec, struct scope scope, struct error *err) {
    if (spend(scope, strlen(spec->value), err) < 0)
        return NULL;
    AUTO_FREE char *text = xasprintf("value = %s\n", spec->value);
    CLEANUP(hcl_freep) struct hcl_item *file = hcl_parse("literal", span_of_text(text), err);
    if (file && file->body.count == 1)
        return json_incref(((struct hcl_item *)file->body.items[0])->value);
    error_set(err, ERR_PROTOCOL, "`%.100s` is not a plain value", spec->value);
    return NULL;
}

static json_t *absent(bool is_required, const char *path, struct error *err) {
    if (!is_required)
        return json_null();
    error_set(err, ERR_INVALID, "%s: is required", path);
    return NULL;
}

static json_t *convert(const char *type_text, const json_t *value, const char *path,
                       struct scope scope, struct error *err) {
    /* Several specs may read one setting, and each makes a copy. */
    size_t size = json_dumpb(value, NULL, 0, JSON_ENCODE_ANY | JSON_COMPACT);
    if (spend(scope, strlen(type_text) + size / 8, err) < 0)
        return NULL;
    CLEANUP(value_type_freep) struct value_type *type = value_type_parse(type_text, err);
    return type ? value_convert(type, value, path, err) : NULL;
}

/* Adds the bodies that `value` stands for: a list of objects, one object, or nothing. */
static int find_bodies(const json_t *value, const char *path, struct vec *bodies,
                       struct error *err) {
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *body = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_object(body))
            return error_set(err, ERR_INVALID, "%s: must be a block", path);
        vec_push(bodies, (json_t *)body);
    }
    return 0;
}

/* `*body` is NULL if there is none. */
static int find_only_body(const json_t *value, const char *path, const json_t **body,
                          struct error *err) {
    CLEANUP(vec_clear) struct vec bodies = {0};
    if (find_bodies(value, path, &bodies, err) < 0)
        return -1;
    *body = bodies.count ? bodies.items[0] : NULL;
    return bodies.count > 1 ? error_set(err, ERR_INVALID, "%s: may be given only once", path) : 0;
}

static json_t *apply_block(const Schema__Block *spec, const json_t *value, const char *path,
                           struct scope scope, struct error *err) {
    const json_t *body;
    if (find_only_body(value, path, &body, err) < 0)
        return NULL;
    return body ? apply_to_body(spec->nested, body, path, scope, err)
                : absent(spec->required, path, err);
}

static json_t *apply_block_attrs(const Schema__Attr *spec, const json_t *value, const char *path,
                                 struct scope scope, struct error *err) {
    const json_t *body;
    if (find_only_body(value, path, &body, err) < 0)
        return NULL;
    AUTO_FREE char *type = xasprintf("map(%s)", *spec->type ? spec->type : "any");
    return body ? convert(type, body, path, scope, err) : absent(spec->required, path, err);
}

static json_t *apply_block_list(const Schema__BlockList *spec, const json_t *value,
                                const char *path, struct scope scope, struct error *err) {
    CLEANUP(vec_clear) struct vec bodies = {0};
    if (find_bodies(value, path, &bodies, err) < 0)
        return NULL;
    bool too_few = bodies.count < spec->min_items;
    if (too_few || (spec->max_items && bodies.count > spec->max_items)) {
        error_set(err, ERR_INVALID, "%s: %zu given, but the %s is %" PRIu64, path, bodies.count,
                  too_few ? "minimum" : "maximum", too_few ? spec->min_items : spec->max_items);
        return NULL;
    }
    json_auto_t *result = json_array();
    for (size_t i = 0; i < bodies.count; i++) {
        AUTO_FREE char *own_path = xasprintf("%s[%zu]", path, i);
        json_t *item = apply_to_body(spec->nested, bodies.items[i], own_path, scope, err);
        if (json_array_append_new(result, item) < 0)
            return NULL;
    }
    return TAKE(result);
}

static json_t *apply_block_set(const Schema__BlockList *spec, const json_t *value, const char *path,
                               struct scope scope, struct error *err) {
    json_auto_t *list = apply_block_list(spec, value, path, scope, err);
    return list ? value_without_repeats(list) : NULL;
}

/* Each label is one level of keys, in `value` and in `result`. */
static int add_labelled(const Schema__BlockMap *spec, size_t label, const json_t *value,
                        const char *path, struct scope scope, json_t *result, struct error *err) {
    CLEANUP(vec_clear) struct vec bodies = {0};
    if (find_bodies(value, path, &bodies, err) < 0)
        return -1;
    VEC_EACH (json_t, body, &bodies) {
        const char *key;
        json_t *inner;
        json_object_foreach (body, key, inner) {
            AUTO_FREE char *own_path = value_path(path, key);
            json_t *known = json_object_get(result, key);
            if (!json_is_object(inner) && !json_is_object(json_array_get(inner, 0)))
                return error_set(err, ERR_INVALID, "%s: needs a label for its %s", path,
                                 spec->labels[label]);
            if (label + 1 < spec->n_labels) {
                if (!known)
                    json_object_set_new(result, key, known = json_object());
                if (add_labelled(spec, label + 1, inner, own_path, scope, known, err) < 0)
                    return -1;
                continue;
            }
            if (known)
                return error_set(err, ERR_INVALID, "%s: may be given only once", own_path);
            const Schema__Block block = {.nested = spec->nested};
            json_t *item = apply_block(&block, inner, own_path, scope, err);
            if (json_object_set_new(result, key, item) < 0)
                return -1;
        }
    }
    return 0;
}

static json_t *apply_block_map(const Schema__BlockMap *spec, const json_t *value, const char *path,
                               struct scope scope, struct error *err) {
    if (!spec->n_labels || spec->n_labels > HCL_MAX_DEPTH) {
        error_set(err, ERR_PROTOCOL, "a map of blocks needs 1 to %d labels", HCL_MAX_DEPTH);
        return NULL;
    }
    json_auto_t *result = json_object();
    return add_labelled(spec, 0, value, path, scope, result, err) < 0 ? NULL : TAKE(result);
}

static json_t *apply_to_setting(const Schema__Spec *spec, struct scope scope, struct error *err) {
    const char *name = setting_name(spec, scope);
    AUTO_FREE char *path = value_path(scope.path, name);
    const json_t *value = json_object_get(scope.body, name);
    if (json_is_null(value))
        value = NULL;
    switch (spec->kind_case) {
    case SCHEMA__SPEC__KIND_ATTR:
        return value ? convert(spec->attr->type, value, path, scope, err)
                     : absent(spec->attr->required, path, err);
    case SCHEMA__SPEC__KIND_BLOCK:
        return apply_block(spec->block, value, path, scope, err);
    case SCHEMA__SPEC__KIND_BLOCK_ATTRS:
        return apply_block_attrs(spec->block_attrs, value, path, scope, err);
    case SCHEMA__SPEC__KIND_BLOCK_LIST:
        return apply_block_list(spec->block_list, value, path, scope, err);
    case SCHEMA__SPEC__KIND_BLOCK_SET:
        return apply_block_set(spec->block_set, value, path, scope, err);
    default:
        return apply_block_map(spec->block_map, value, path, scope, err);
    }
}

/* collect_names has seen `spec`, so its parts exist and its depth is bounded. */
static json_t *apply(const Schema__Spec *spec, struct scope scope, struct error *err) {
    scope.depth++;
    switch (spec->kind_case) {
    case SCHEMA__SPEC__KIND_OBJECT:
        return apply_object(spec->object, scope, err);
    case SCHEMA__SPEC__KIND_ARRAY:
        return apply_array(spec->array, scope, err);
    case SCHEMA__SPEC__KIND_WITH_DEFAULT:
        return apply_default(spec->with_default, scope, err);
    case SCHEMA__SPEC__KIND_LITERAL:
        return apply_literal(spec->literal, scope, err);
    default:
        return apply_to_setting(spec, scope, err);
    }
}

json_t *schema_apply(const Schema__Spec *spec, const json_t *body, struct error *err) {
    if (!spec)
        return value_check_keys(body, &(struct strings){0}, "", err) < 0 ? NULL : json_null();
    size_t work = 0;
    json_t *result = apply_to_body(spec, body, "", (struct scope){.work = &work}, err);
    if (!result && err->code == ERR_PROTOCOL)
        error_wrap(err, "the plugin's schema");
    return result;
}
